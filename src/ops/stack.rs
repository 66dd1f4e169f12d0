//! Building a stack on the device one matrix at a time, so that there is never a second copy of it.

use std::sync::Arc;

use super::prepare::Prepared;
use crate::backend::{Permutation, View};
use crate::error::{ensure, error};
use crate::{Device, Error, ErrorKind, Format, HostTensor, Plane, Result, Shape, Tensor};

/// A call to [`Device::stack`].
#[derive(Debug)]
#[must_use = "nothing happens until `run` or `prepare`"]
pub struct Stack<'a, Matrices> {
    device: &'a Device,
    matrices: Matrices,
    transposed: bool,
}

impl Device {
    /// Uploads `matrices` as one stack, such as the experts of [`Checkpoint::read_experts`](crate::Checkpoint::read_experts).
    ///
    /// Each comes as one or more parts, whose rows are joined as by [`Self::join_rows`]. All have one format and
    /// shape, but their own scales and act-order. The call waits for each in turn, and needs room for two beside the stack.
    ///
    /// ```
    /// use tilemul::{Device, Format, HostTensor, Plane};
    /// let device = Device::best()?;
    /// let row = |code: u8| HostTensor::new(Format::INT8, [1, 1], [(Plane::Codes, vec![code])]);
    /// let stack = device.stack((0..3).map(|expert| Ok(vec![row(expert)?, row(10 + expert)?]))).run()?;
    /// assert_eq!((stack.shape(), stack.to_vec::<i8>()?), ([3, 2, 1].into(), vec![0, 10, 1, 11, 2, 12]));
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn stack<'h, Matrices>(&self, matrices: Matrices) -> Stack<'_, Matrices>
    where
        Matrices: ExactSizeIterator<Item = Result<Vec<HostTensor<'h>>>>,
    {
        Stack { device: self, matrices, transposed: false }
    }

    /// The act-order of a stack whose matrices have these.
    fn joined_orders(&self, orders: &[Option<Arc<Permutation>>], cols: usize) -> Result<Option<Arc<Permutation>>> {
        let Some(any) = orders.iter().flatten().next() else { return Ok(None) };
        let columns: Vec<_> = orders.iter().map(|order| columns_of(order, cols)).collect();
        if columns.iter().all(|columns| *columns == any.on_host) {
            return Ok(Some(any.clone()));
        }
        self.upload_orders(&Vec::from_iter(columns.iter().map(Vec::as_slice))).map(Some)
    }
}

/// Where the last matrix was uploaded. For a small expert, new memory takes longer than all the rest.
#[derive(Default)]
struct Staging {
    parts: Vec<Tensor>,
    joined: Option<Tensor>,
}

impl Staging {
    async fn upload(&mut self, device: &Device, parts: &[HostTensor<'_>]) -> Result<Tensor> {
        let fits = |(room, part): (&Tensor, &HostTensor)| {
            let has_order = room.view.perm.is_some() || part.plane(Plane::Perm).is_ok();
            (room.format(), room.shape()) == (part.format(), part.shape()) && !has_order
        };
        if self.parts.len() == parts.len() && self.parts.iter().zip(parts).all(fits) {
            self.parts.iter_mut().zip(parts).try_for_each(|(room, part)| device.write_planes(room, part))?;
        } else {
            *self = Self::default();
            self.parts = parts.iter().map(|part| device.upload_planes(part)).collect::<Result<_>>()?;
        }
        let advise = |error: Error| match error.kind() {
            ErrorKind::InvalidInput => {
                error!(InvalidInput, "{error}. A gate and an up projection can also stay two stacks")
            }
            _ => error,
        };
        let joined = match (&Vec::from_iter(&self.parts)[..], &mut self.joined) {
            ([], _) => return Err(error!(InvalidInput, "it has no parts")),
            (&[only], _) => return Ok(only.clone()),
            (parts, Some(joined)) => device.join_rows_into_async(parts, joined).await.map(|()| joined.clone()),
            (parts, room) => device.join_rows_async(parts).await.map(|joined| room.insert(joined).clone()),
        };
        joined.map_err(advise)
    }
}

impl<'h, Matrices: ExactSizeIterator<Item = Result<Vec<HostTensor<'h>>>>> Stack<'_, Matrices> {
    /// For matrices that are stored `[K, N]`, each in one part: the result is their transpose.
    pub fn transposed(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// The stack as it is stored.
    #[cfg(not(target_family = "wasm"))]
    pub fn run(self) -> Result<Tensor> {
        pollster::block_on(self.run_async())
    }

    /// [`Self::run`], into `out`, which has the result's format, shape and act-orders, and is transposed if that is.
    #[cfg(not(target_family = "wasm"))]
    pub fn run_into(self, out: &mut Tensor) -> Result<()> {
        pollster::block_on(self.run_into_async(out))
    }

    /// The stack as [`Device::prepare`] would make it, for activations in this format.
    #[cfg(not(target_family = "wasm"))]
    pub fn prepare(self, activations: Format) -> Result<Prepared> {
        pollster::block_on(self.prepare_async(activations))
    }

    /// [`Self::prepare`], into `out`, which is as for [`Self::run_into`].
    #[cfg(not(target_family = "wasm"))]
    pub fn prepare_into(self, out: &mut Prepared) -> Result<()> {
        pollster::block_on(self.prepare_into_async(out))
    }

    /// [`Self::run`], for a browser.
    pub async fn run_async(self) -> Result<Tensor> {
        let allocate = |like: &Tensor, batch| {
            let stack = like.device.zeros(like.format(), Shape { batch, ..like.view.shape })?;
            Ok(if like.view.transposed { stack.transpose() } else { stack })
        };
        self.build(allocate, copy_matrix).await
    }

    /// [`Self::run_into`], for a browser.
    pub async fn run_into_async(self, out: &mut Tensor) -> Result<()> {
        ensure!(!out.view.shares_scales, InvalidInput, "the output shares scales with values outside it");
        self.refill(out, copy_matrix).await
    }

    /// [`Self::prepare`], for a browser.
    pub async fn prepare_async(self, activations: Format) -> Result<Prepared> {
        let allocate = |like: &Tensor, batch| Ok(like.device.prepare(like).activations(activations).allocate(batch)?.0);
        self.build(allocate, prepare_matrix).await.map(Prepared)
    }

    /// [`Self::prepare_into`], for a browser.
    pub async fn prepare_into_async(self, Prepared(out): &mut Prepared) -> Result<()> {
        self.refill(out, prepare_matrix).await
    }

    async fn build(self, allocate: impl Fn(&Tensor, usize) -> Result<Tensor>, put: Put) -> Result<Tensor> {
        let (device, count, mut stack, mut orders) = (self.device, self.matrices.len(), None::<Tensor>, Vec::new());
        self.for_each(|index, matrix| {
            let stack: &Tensor = match &mut stack {
                Some(stack) => stack,
                None => stack.insert(allocate(matrix, count)?),
            };
            orders.push(matrix.view.perm.clone());
            put(matrix, place_of(matrix, index, stack, "the first is")?)
        })
        .await?;
        let stack = stack.ok_or_else(|| error!(InvalidInput, "a stack needs at least one matrix"))?;
        let perm = device.joined_orders(&orders, stack.view.shape.cols)?;
        Ok(Tensor { view: View { perm, ..stack.view }, ..stack })
    }

    async fn refill(self, out: &Tensor, put: Put) -> Result<()> {
        self.device.check_owns("the output", out)?;
        let (count, room) = (self.matrices.len(), out.shape().batch);
        ensure!(count == room, InvalidInput, "the stack has {count} matrices, but the output has {room}");
        let is_turned = self.transposed == out.view.transposed;
        ensure!(is_turned, InvalidInput, "the stack and the output must both be transposed, or neither");
        self.for_each(|index, matrix| {
            let place = place_of(matrix, index, out, "those of the output are")?;
            let [ours, theirs] = [matrix, &place].map(|side| columns_of(&side.view.perm, side.view.shape.cols));
            ensure!(ours == theirs, InvalidInput, "matrix {index} of the stack and of the output differ in act-order");
            put(matrix, place)
        })
        .await
    }

    /// Uploads each matrix in turn.
    async fn for_each(self, mut visit: impl FnMut(usize, &Tensor) -> Result<()>) -> Result<()> {
        let Self { device, matrices, transposed } = self;
        let (count, mut filled, mut staging) = (matrices.len(), 0, Staging::default());
        for (index, parts) in matrices.take(count).enumerate() {
            let parts = parts?;
            ensure!(!transposed || parts.len() < 2, InvalidInput, "the parts of a transposed matrix can't be joined");
            let matrix = staging.upload(device, &parts).await;
            let matrix = matrix.map_err(|error| error.context(format_args!("matrix {index} of the stack")))?;
            let shape = matrix.shape();
            ensure!(shape.batch == 1, InvalidInput, "matrix {index} of the stack is itself a stack, {shape}");
            visit(index, &if transposed { matrix.transpose() } else { matrix })?;
            // Until then, the device holds on to each upload.
            device.stream().synchronize().await?;
            filled += 1;
        }
        ensure!(filled == count, InvalidInput, "a stack was promised {count} matrices, but got {filled}");
        Ok(())
    }
}

/// Puts a matrix in its place.
type Put = fn(&Tensor, Tensor) -> Result<()>;

fn copy_matrix(matrix: &Tensor, place: Tensor) -> Result<()> {
    matrix.device.copy_planes(&matrix.view, &place.view)
}

fn prepare_matrix(matrix: &Tensor, mut place: Tensor) -> Result<()> {
    // The stack keeps the act-orders.
    place.view.perm = None;
    matrix.device.prepare(matrix).run_into(&mut Prepared(place))
}

/// Matrix `index` of `stack`, if `matrix` fits it.
fn place_of(matrix: &Tensor, index: usize, stack: &Tensor, others_are: &str) -> Result<Tensor> {
    let place = Tensor { device: stack.device.clone(), view: stack.view.matrices(&(index..index + 1)) };
    let [ours, theirs] = [matrix, &place].map(|side| format!("{} {}", side.format(), side.shape()));
    ensure!(ours == theirs, InvalidInput, "matrix {index} of the stack is {ours}, but {others_are} {theirs}");
    Ok(place)
}

/// The bytes of a matrix's [`Plane::Perm`](crate::Plane::Perm). With no act-order, each column is in its own place.
fn columns_of(order: &Option<Arc<Permutation>>, cols: usize) -> Vec<u8> {
    order.as_ref().map_or_else(|| (0..cols as u32).flat_map(u32::to_le_bytes).collect(), |order| order.on_host.clone())
}

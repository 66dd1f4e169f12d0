//! Building a stack on the device one matrix at a time, so that there is never a second copy of it.

use super::prepare::Prepared;
use crate::error::{ensure, error};
use crate::{Device, Error, ErrorKind, Format, HostTensor, Result, Shape, Tensor};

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
    /// Each comes as one or more parts, whose rows are joined as by [`Self::join_rows`]. All have one format, shape and
    /// act-order, but their own scales. The call waits for each in turn, and needs room for two beside the stack.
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

    async fn upload_joined(&self, parts: &[HostTensor<'_>]) -> Result<Tensor> {
        let parts = parts.iter().map(|part| self.upload_planes(part)).collect::<Result<Vec<_>>>()?;
        let advise = |error: Error| match error.kind() {
            ErrorKind::InvalidInput => {
                error!(InvalidInput, "{error}. A gate and an up projection can also stay two stacks")
            }
            _ => error,
        };
        match &parts[..] {
            [] => Err(error!(InvalidInput, "it has no parts")),
            [only] => Ok(only.clone()),
            _ => self.join_rows_async(&parts.iter().collect::<Vec<_>>()).await.map_err(advise),
        }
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

    /// [`Self::run`], for a browser.
    pub async fn run_async(self) -> Result<Tensor> {
        let device = self.device;
        let allocate = |like: &Tensor, batch| {
            let mut stack = device.zeros(like.format(), Shape { batch, ..like.view.shape })?;
            (stack.view.transposed, stack.view.perm) = (like.view.transposed, like.view.perm.clone());
            Ok(stack)
        };
        self.fill(allocate, |matrix, place| device.copy_planes(&matrix.view, &place.view)).await
    }

    /// The stack as [`Device::prepare`] would make it, for activations in this format.
    #[cfg(not(target_family = "wasm"))]
    pub fn prepare(self, activations: Format) -> Result<Prepared> {
        pollster::block_on(self.prepare_async(activations))
    }

    /// [`Self::prepare`], for a browser.
    pub async fn prepare_async(self, activations: Format) -> Result<Prepared> {
        let device = self.device;
        let allocate = |like: &Tensor, batch| Ok(device.prepare(like).activations(activations).allocate(batch)?.0);
        self.fill(allocate, |matrix, place| device.prepare(matrix).run_into(&mut Prepared(place))).await.map(Prepared)
    }

    async fn fill(
        self,
        allocate: impl Fn(&Tensor, usize) -> Result<Tensor>,
        put: impl Fn(&Tensor, Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let Self { device, matrices, transposed } = self;
        let (count, mut stack, mut filled) = (matrices.len(), None::<Tensor>, 0);
        for (index, parts) in matrices.take(count).enumerate() {
            let parts = parts?;
            ensure!(!transposed || parts.len() < 2, InvalidInput, "the parts of a transposed matrix can't be joined");
            let matrix = device
                .upload_joined(&parts)
                .await
                .map_err(|error| error.context(format_args!("matrix {index} of the stack")))?;
            let matrix = if transposed { matrix.transpose() } else { matrix };
            let (format, shape) = (matrix.format(), matrix.shape());
            ensure!(shape.batch == 1, InvalidInput, "matrix {index} of the stack is itself a stack, {shape}");
            let stack: &Tensor = match &mut stack {
                Some(stack) => stack,
                None => stack.insert(allocate(&matrix, count)?),
            };
            let place = Tensor { device: device.clone(), view: stack.view.matrices(&(index..index + 1)) };
            ensure!(
                (format, shape) == (place.format(), place.shape()),
                InvalidInput,
                "matrix {index} of the stack is {format} {shape}, but the first is {} {}",
                place.format(),
                place.shape()
            );
            ensure!(
                matrix.view.has_order_of(&place.view),
                Unsupported,
                "matrices 0 and {index} differ in act-order, and a stack has only one: quantize them again without it"
            );
            put(&matrix, place)?;
            // Until then, the device holds on to each upload.
            device.stream().synchronize().await?;
            filled += 1;
        }
        ensure!(filled == count, InvalidInput, "a stack was promised {count} matrices, but got {filled}");
        stack.ok_or_else(|| error!(InvalidInput, "a stack needs at least one matrix"))
    }
}

//! Several weights as one, without requantizing.

use crate::backend::View;
use crate::error::{ensure, error};
use crate::format::{Scaling, WHOLE_AXIS};
use crate::{Block, Device, Format, Plane, Result, Shape, Tensor};

fn joined_layout(first: &View, parts: &[&Tensor]) -> (Format, Shape) {
    let rows = parts.iter().fold(0, |rows: usize, part| rows.saturating_add(part.view.shape.rows));
    let by_row = |scaling: Scaling| match scaling.block {
        Block::Tensor => Scaling { block: Block::Row, ..scaling },
        _ => scaling,
    };
    (Format { scaling: first.format.scaling.map(by_row), ..first.format }, Shape { rows, ..first.shape })
}

impl Device {
    /// A new tensor with the rows of each of `parts` in turn, still packed: Q, K and V as one weight, for example.
    ///
    /// The parts agree in format, K, act-order and the size of their stack, and all but the last end on a block's edge.
    /// A format with one scale a matrix gives one with a scale a row. Tensor scales, which nvfp4 has, must be equal.
    /// In those two cases the call waits for the device, to read the scales.
    ///
    /// ```
    /// use tilemul::{Device, Format};
    /// let device = Device::best()?;
    /// let [gate, up] = [device.zeros(Format::INT4_G128, [96, 256])?, device.zeros(Format::INT4_G128, [32, 256])?];
    /// assert_eq!(device.join_rows(&[&gate, &up])?.shape().rows(), 128);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    #[cfg(not(target_family = "wasm"))]
    pub fn join_rows(&self, parts: &[&Tensor]) -> Result<Tensor> {
        pollster::block_on(self.join_rows_async(parts))
    }

    /// [`Self::join_rows`], for a browser.
    pub async fn join_rows_async(&self, parts: &[&Tensor]) -> Result<Tensor> {
        let first = self.check_joinable(parts)?;
        let (format, shape) = joined_layout(first, parts);
        let mut joined = self.zeros(format, shape)?;
        joined.view.perm.clone_from(&first.perm);
        self.join_rows_into_async(parts, &mut joined).await.map(|()| joined)
    }

    /// [`Self::join_rows`], into `out`, which has the result's format, shape and act-order.
    #[cfg(not(target_family = "wasm"))]
    pub fn join_rows_into(&self, parts: &[&Tensor], out: &mut Tensor) -> Result<()> {
        pollster::block_on(self.join_rows_into_async(parts, out))
    }

    /// [`Self::join_rows_into`], for a browser.
    pub async fn join_rows_into_async(&self, parts: &[&Tensor], out: &mut Tensor) -> Result<()> {
        let first = self.check_joinable(parts)?;
        let (format, shape) = joined_layout(first, parts);
        self.check_copy_target(parts, out, format, shape)?;
        let sources = || parts.iter().map(|part| &part.view).filter(|source| !source.shape.is_empty());

        let mut tensor_scales = None;
        for source in sources() {
            if let Some(plane) = source.plane(Plane::TensorScale) {
                let scales = self.read_checked(&[plane]).await?.concat();
                ensure!(
                    *tensor_scales.get_or_insert_with(|| scales.clone()) == scales,
                    InvalidInput,
                    "the parts have different tensor scales, which {} can't hold: join them before quantizing",
                    first.format
                );
            }
        }

        let mut start = 0;
        for source in sources() {
            let target = out.view.part(1, start..start + source.shape.rows);
            start += source.shape.rows;
            if format == first.format {
                self.copy_planes(source, &target)?;
            } else {
                self.copy_and_spread_scales(source, &target).await?;
            }
        }
        Ok(())
    }

    /// Gives the first part.
    fn check_joinable<'a>(&self, parts: &[&'a Tensor]) -> Result<&'a View> {
        let first = &parts.first().ok_or_else(|| error!(InvalidInput, "there are no tensors to join"))?.view;
        let block_rows = first.format.block_extent()[0];
        for (index, part) in parts.iter().enumerate() {
            self.check_owns("a part", part)?;
            let View { format, shape, transposed, .. } = part.view;
            ensure!(!transposed, InvalidInput, "part {index} is a transposed view, which can't be joined");
            let fits = format == first.format && shape == Shape { rows: shape.rows, ..first.shape };
            ensure!(
                fits,
                InvalidInput,
                "part {index} is {format} {shape}, but part 0 is {} {}",
                first.format,
                first.shape
            );
            ensure!(part.view.has_order_of(first), InvalidInput, "parts 0 and {index} differ in act-order");
            let ends_block = block_rows == WHOLE_AXIS || shape.rows.is_multiple_of(block_rows as usize);
            ensure!(
                ends_block || index + 1 == parts.len(),
                InvalidInput,
                "part {index} has {} rows, and so ends inside a block of {format}",
                shape.rows
            );
        }
        Ok(first)
    }

    /// Every row of `target` gets the one scale of its matrix in `source`.
    async fn copy_and_spread_scales(&self, source: &View, target: &View) -> Result<()> {
        for kind in source.format.planes() {
            let Some((from, to)) = source.plane(kind).zip(target.plane(kind)) else { continue };
            if kind == Plane::Codes {
                self.copy_planes(&View::of_codes(from), &View::of_codes(to))?;
            } else {
                let scales = self.read_checked(&[from]).await?.concat();
                let spread = scales.chunks(from.row_bytes() as usize).flat_map(|scale| scale.repeat(to.shape.rows));
                self.stream().write(to, &spread.collect::<Vec<u8>>())?;
            }
        }
        Ok(())
    }
}

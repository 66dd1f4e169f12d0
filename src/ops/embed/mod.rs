//! The rows of a table that ids in device memory choose.

mod cpu;
mod native;
mod wgsl;

use super::target::{Detours, is_in_vectors};
use crate::backend::{Kernel, PlaneView, View, arguments};
use crate::error::ensure;
use crate::plan::Operand;
use crate::{Device, Element, Format, Result, Shape, Tensor, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct EmbedKernel {
    table: Operand,
    output: Element,
    reorders: bool,
}

arguments! {
    /// The rows of `out` start on 16 bytes, and their padding may be written.
    struct EmbedCall<'a> {
        read table: &'a View,
        /// For an act-order table: where each column is stored.
        read places: Option<&'a PlaneView>,
        read ids: &'a PlaneView,
        write out: &'a View,
        write fault_record: &'a PlaneView,
    }
}

impl Kernel for EmbedKernel {
    type Call<'a> = EmbedCall<'a>;
}

/// A call to [`Device::embed`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run` or `run_into`"]
pub struct Embed<'a> {
    device: &'a Device,
    table: &'a Tensor,
    ids: &'a Tensor,
    output: Option<Format>,
}

impl Device {
    /// The rows of `table` that `ids` name, as [`Self::dequantize`] gives them. `ids` is a row or a column of i32 or u32.
    ///
    /// The table is in any format, and may be prepared, so a model's output layer can serve as its embedding too.
    /// An id that is out of range gives a row of NaN, and the next read fails.
    ///
    /// ```
    /// use tilemul::{Device, Format};
    /// let device = Device::best()?;
    /// let table = device.quantize(&device.upload(&[1_f32, 2.0, 3.0, 4.0, 5.0, 6.0], [3, 2])?, Format::MXFP8)?;
    /// let (table, ids) = (device.prepare(&table).run()?, device.upload(&[2_u32, 0], [1, 2])?);
    /// assert_eq!(device.embed(&table, &ids).run()?.to_vec::<f32>()?, [5.0, 6.0, 1.0, 2.0]);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn embed<'a>(&'a self, table: &'a (impl Weight + ?Sized), ids: &'a Tensor) -> Embed<'a> {
        Embed { device: self, table: table.operand().0, ids, output: None }
    }
}

impl Embed<'_> {
    /// f32, f16 or bf16. Unless set, it is the table's type if that is one of these, and else f32.
    pub fn output(self, format: Format) -> Self {
        Self { output: Some(format), ..self }
    }

    /// Records the op into a new tensor.
    pub fn run(self) -> Result<Tensor> {
        let usual = Some(self.table.format()).filter(|format| format.is_plain_float()).unwrap_or(Format::F32);
        let format = self.output.unwrap_or(usual);
        let mut out = self.device.zeros(format, self.check(format)?.1)?;
        self.run_into(&mut out).map(|()| out)
    }

    /// Records the op into `out`, whose type it takes. This allocates nothing once warm.
    pub fn run_into(self, out: &mut Tensor) -> Result<()> {
        let (device, table, format) = (self.device, &self.table.view, self.output.unwrap_or(out.format()));
        let (ids, shape) = self.check(format)?;
        device.check_target("the output", out, format, shape)?;
        let overlaps = table.may_overlap(&out.view) || ids.may_overlap(&out.view.codes);
        ensure!(!overlaps, InvalidInput, "the output overlaps the table or the ids");
        if shape.is_empty() {
            return Ok(());
        }
        let (places, fault_record) = (table.perm.as_ref().map(|perm| &perm.places), device.fault_record(out)?);
        let kernel = EmbedKernel { table: table.operand(), output: format.element, reorders: places.is_some() };
        let mut detours = Detours::new(device);
        let out = &detours.stand_in("embedded", &out.view, |_, plane| is_in_vectors(plane))?;
        device.launch(&kernel, &EmbedCall { table, places, ids: &ids, out, fault_record })?;
        detours.finish(None)
    }

    /// Gives the ids and the result's shape.
    fn check(&self, output: Format) -> Result<(PlaneView, Shape)> {
        self.device.check_owns("the table", self.table)?;
        let View { format, shape, transposed, .. } = self.table.view;
        ensure!(output.is_plain_float(), InvalidInput, "an embedding gives f32, f16 or bf16, not {output}");
        ensure!(!format.element.is_index(), InvalidInput, "{format} is for sums or indices, and can't be a table");
        ensure!(!transposed, Unsupported, "rows can't be chosen from a transposed view");
        ensure!(
            shape.batch == 1 && shape.rows > 0,
            InvalidInput,
            "the table is {shape}, but must be one matrix with rows"
        );
        let ids = self.device.token_list("the ids", self.ids, None)?;
        let shape = Shape { rows: ids.shape.rows, ..shape };
        Ok((ids, shape))
    }
}

//! The gather on the host's cores.

use super::{GatherCall, GatherKernel};
use crate::Result;
use crate::backend::CpuKernel;
use crate::backend::cpu::{Panel, Rows, RowsMut, for_each_panel};
use crate::ops::dequantize::{DequantizeCall, DequantizeKernel};

impl CpuKernel for GatherKernel {
    fn run(&self, &GatherCall { source, columns, target, experts, repeats }: &GatherCall) -> Result<()> {
        let Some(orders) = columns.map(Rows::new).transpose()? else {
            return DequantizeKernel { source: self.source, target: self.target }
                .run(&DequantizeCall { source, target });
        };
        let (experts, cols) = (experts.map(Rows::new).transpose()?, target.shape.cols);
        let gather = match self.target.bits() {
            8 => gather_row::<1>,
            16 => gather_row::<2>,
            _ => gather_row::<4>,
        };
        for_each_panel(target.shape, [1, cols], |panel| {
            let (matrix, row) = (panel.batch, panel.rows.start);
            let order = experts.map_or(matrix, |experts| (experts.code(0, 0, row) as i32).max(0) as usize);
            let columns: &[u32] = bytemuck::cast_slice(orders.row(order % orders.plane.shape.batch, 0));
            let (batch, from) = (matrix % source.shape.batch, row / repeats as usize);
            if self.keeps_codes() {
                gather(
                    Rows::new(&source.codes)?.row(batch, from),
                    columns,
                    RowsMut::new(&target.codes)?.row(matrix, row),
                );
                return Ok(());
            }
            let values = Panel { batch, rows: from..from + 1, cols: 0..cols }.values(source)?;
            let codes = columns.iter().map(|&column| self.target.encode(values[column as usize]));
            panel.store(&target.codes, &Vec::from_iter(codes))
        })
    }
}

fn gather_row<const BYTES: usize>(source: &[u8], columns: &[u32], target: &mut [u8]) {
    let source = source.as_chunks::<BYTES>().0;
    for (value, &column) in target.as_chunks_mut().0.iter_mut().zip(columns) {
        *value = source[column as usize];
    }
}

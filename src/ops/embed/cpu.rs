//! The lookup on the host's cores, a token at a time.

use super::{EmbedCall, EmbedKernel};
use crate::backend::cpu::{Panel, Rows, RowsMut, allocate, for_each_panel, strips};
use crate::backend::{CpuKernel, View};
use crate::plan::Order;
use crate::tensor::Fault;
use crate::{Result, Shape};

impl CpuKernel for EmbedKernel {
    fn run(&self, &EmbedCall { table, places, ids, out, fault_record }: &EmbedCall) -> Result<()> {
        let (ids, places) = (Rows::new(ids)?, places.map(Rows::new).transpose()?);
        let (id_of, Shape { rows, cols, .. }) = (|token: usize| ids.code(0, token, 0), table.shape);
        if let Some(stray) = (0..out.shape.rows).map(id_of).find(|&id| id as usize >= rows) {
            Fault::TokenId.report_on_cpu(fault_record, (stray as i32).into(), rows as u32)?;
        }
        for_each_panel(out.shape, [1, cols], |panel| {
            let id = id_of(panel.rows.start) as usize;
            let mut values = vec![f32::NAN; cols];
            if id < rows {
                values = Panel { rows: 0..1, ..panel.clone() }.values(&stored_row(table, id)?)?;
            }
            if let Some(places) = &places {
                values = (0..cols).map(|col| values[places.code(0, 0, col) as usize]).collect();
            }
            panel.encode(&out.codes, &values)
        })
    }
}

/// One row of `table` as a matrix in stored order.
fn stored_row(table: &View, row: usize) -> Result<View> {
    let mut alone = View { order: Order::Stored, ..table.part(1, row..row + 1) };
    for ((layout, whole), plane) in table.format.layouts().zip(table.planes()).zip(alone.planes_mut()) {
        if table.order == Order::Strips && layout.extent[0] == 1 {
            *plane = allocate(layout.element, plane.shape)?;
            strips::read_row(&Rows::new(whole)?, layout.element, row, RowsMut::new(plane)?.row(0, 0));
        }
    }
    Ok(alone)
}

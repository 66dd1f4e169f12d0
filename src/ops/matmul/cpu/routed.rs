//! The routed matmul: the same tiles, with their rows from the sorted table.

use super::Tiler;
use super::activations::Sources;
use super::epilogue::{Epilogue, add_row};
use super::product::Tile;
use crate::Result;
use crate::backend::PlaneView;
use crate::backend::cpu::{Rows, RowsMut, allocate, codecs, for_each_panel, with_kept};
use crate::error::error;
use crate::format::{Element, Shape};
use crate::ops::matmul::MatmulCall;
use crate::ops::matmul::plan::Routed;
use crate::ops::route::table::{self, DROPPED, PLACE_BITS, STRAY};

const PIECE: usize = 1024;

/// Room for each route's result, until they are combined.
#[derive(Default)]
struct Terms(Option<PlaneView>);

impl Terms {
    fn room_for(&mut self, shape: Shape) -> Result<PlaneView> {
        let row_stride = Element::F32.bytes(shape.cols as u64);
        let enough = self.0.take().filter(|room| room.batch_stride >= row_stride * shape.rows as u64);
        let room = self.0.insert(enough.map_or_else(|| allocate(Element::F32, shape), Ok)?);
        Ok(PlaneView { shape, row_stride, ..room.clone() })
    }
}

pub(super) fn run(routed: Routed, tiler: Tiler) -> Result<()> {
    let call = tiler.call;
    let table = Rows::new(call.routed.table.ok_or_else(|| error!(Internal, "a routed matmul has no table"))?)?;
    let list = |row: usize| bytemuck::cast_slice::<_, u32>(table.row(0, row));
    let experts = &bytemuck::cast_slice(list(table::EXPERTS))[..call.routed.tokens as usize * call.routed.top as usize];
    let terms = if routed == Routed::ByRoute {
        call.out.clone()
    } else {
        with_kept(|terms: &mut Terms| terms.room_for([experts.len(), call.out.shape.cols].into()))?
    };
    let tiler = Tiler { epilogue: Epilogue { out: &terms, addend: None, ..tiler.epilogue }, ..tiler };

    let tiles = list(call.routed.tiles_row as usize);
    let (count, place) = (tiles[0] as usize, |tile: usize| tiles[1 + tile] as usize % (1 << PLACE_BITS));
    tiler.for_each_tile([count, place(count) / count.max(1)], |index, cols| {
        let (places, expert) = (place(index)..place(index + 1), tiles[1 + index] as usize >> PLACE_BITS);
        let sources = Sources { batch: 0, rows: places.clone(), table: Some(list(call.routed.sources_row as usize)) };
        let routes = list(table::ROUTES)[places].iter().map(|&route| [0, route as usize]);
        tiler.make(Tile { sources, batch: expert, cols }, expert, routes)
    })?;

    let (cols, mut values) = (0..terms.shape.cols, Vec::new());
    for (route, &expert) in experts.iter().enumerate().filter(|&(_, &expert)| expert == DROPPED || expert == STRAY) {
        values.clear();
        values.resize(cols.len(), if expert == STRAY { f32::NAN } else { 0.0 });
        tiler.epilogue.write(&values, [0, route], &cols)?;
    }
    call.routed.route_weights.map_or(Ok(()), |weights| combine(call, experts, &terms, weights))
}

/// Each token's addend, and then each of its routes in turn.
fn combine(call: &MatmulCall, experts: &[i32], terms: &PlaneView, weights: &PlaneView) -> Result<()> {
    let top = call.routed.top as usize;
    for_each_panel(call.out.shape, [4, PIECE], |panel| {
        let (mut out, shares, sums) =
            (RowsMut::new(call.out)?, Rows::new(weights)?, &mut [0.0; PIECE][..panel.cols.len()]);
        for token in panel.rows {
            sums.fill(0.0);
            call.addend.iter().try_for_each(|addend| add_row(sums, 1.0, addend, [0, token], &panel.cols))?;
            for choice in (0..top).filter(|choice| experts[token * top + choice] != DROPPED) {
                let weight = weights.element.decode(shares.code(0, token, choice));
                add_row(sums, weight, terms, [0, token * top + choice], &panel.cols)?;
            }
            codecs::encode(call.out.element, sums, out.columns([0, token], &panel.cols));
        }
        Ok(())
    })
}

//! Which experts each token goes to, and the order in which a matmul takes them.

pub(super) mod cpu;
mod kernel;
mod native;
mod router;
pub(crate) mod table;
mod wgsl;

use kernel::{RouteCall, RouteKernel, Sort, SortCall};
pub use router::{Router, Routes};

use crate::backend::PlaneView;
use crate::error::ensure;
use crate::tensor::Scratch;
use crate::{Device, Element, Result, Shape, Tensor};

/// A tile's word holds an expert and a place.
pub(crate) const MOST_EXPERTS: usize = 1 << (32 - table::PLACE_BITS);
pub(crate) const MOST_ROUTES: usize = (1 << table::PLACE_BITS) - 1;

/// A lane of a warp keeps each of a router's choices, and each group's score.
const MOST_CHOICES: usize = 32;

/// Up to this many tokens, a layer's time is its launches. So one block chooses and sorts, and the matmul combines.
pub(crate) const MOST_DECODE_TOKENS: u32 = 32;

#[derive(Clone, Copy, Debug)]
enum Origin<'a> {
    Ids(&'a Tensor),
    Offsets(&'a Tensor),
    Router(Router<'a>),
}

/// Which matrices of a stack of experts each row is multiplied by. It comes from ids, offsets or a [`Router`].
///
/// Indices are i32, u32 or i64, and only the device reads them. One that is out of range makes its result NaN, and the
/// next read or [`Device::synchronize`] fails. A call takes up to 1024 experts and 4,194,303 routes.
#[derive(Clone, Copy, Debug)]
pub struct Routing<'a> {
    origin: Origin<'a>,
    weights: Option<&'a Tensor>,
    expert_map: Option<&'a Tensor>,
    needs_table: bool,
}

impl<'a> From<Router<'a>> for Routing<'a> {
    fn from(router: Router<'a>) -> Self {
        Self::of(Origin::Router(router))
    }
}

impl<'a> From<&'a Routes> for Routing<'a> {
    fn from(routes: &'a Routes) -> Self {
        Self::ids(&routes.ids).weights(&routes.weights)
    }
}

impl<'a> Routing<'a> {
    /// Each token goes to the experts in its row of `ids`, `[T, top]`. The result is `[T, top, N]`.
    pub fn ids(ids: &'a Tensor) -> Self {
        Self::of(Origin::Ids(ids))
    }

    /// For rows that are already sorted: expert `e` takes the rows `offsets[e]..offsets[e + 1]`.
    ///
    /// `offsets` is `[1, E + 1]`, or `[1, E]` without a leading 0. The result is `[rows, N]`, with zeros in the rows that
    /// no expert takes.
    pub fn offsets(offsets: &'a Tensor) -> Self {
        Self::of(Origin::Offsets(offsets))
    }

    /// Makes the result `[T, N]`: the sum of each token's results, in order, times its row of `weights`, `[T, top]`.
    pub fn weights(self, weights: &'a Tensor) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// For a stack that holds only some of the experts: one row that gives each id its matrix, or -1 to add nothing.
    pub fn expert_map(self, map: &'a Tensor) -> Self {
        Self { expert_map: Some(map), ..self }
    }

    fn of(origin: Origin<'a>) -> Self {
        Self { origin, weights: None, expert_map: None, needs_table: false }
    }

    /// If so, even one token's routes are sorted.
    pub(super) fn needing_table(self, needs_table: bool) -> Self {
        Self { needs_table, ..self }
    }

    pub(super) fn is_by_offsets(&self) -> bool {
        matches!(self.origin, Origin::Offsets(_))
    }

    /// The type of the weights, if there are any.
    pub(super) fn weight_type(&self) -> Option<Element> {
        let chosen = matches!(self.origin, Origin::Router(_)).then_some(Element::F32);
        self.weights.map(|weights| weights.format().element).or(chosen)
    }

    /// `[T, top]`, for activations with this many rows in all.
    pub(super) fn shape(&self, rows: usize) -> Shape {
        match self.origin {
            Origin::Ids(ids) => ids.shape(),
            Origin::Offsets(_) => Shape::from([rows, 1]),
            Origin::Router(router) => router.shape(),
        }
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &'a Tensor> + use<'a> {
        let (given, router) = match self.origin {
            Origin::Ids(indices) | Origin::Offsets(indices) => (Some(indices), None),
            Origin::Router(router) => (None, Some(router.inputs())),
        };
        [given, self.weights, self.expert_map].into_iter().flatten().chain(router.into_iter().flatten())
    }

    /// How many ids there are, for a stack of `experts`.
    fn id_count(&self, experts: usize) -> usize {
        self.expert_map.map_or(experts, |map| map.shape().cols)
    }

    /// Checks it for `routes`, `[T, top]`, to a stack of `experts`.
    pub(super) fn check(&self, device: &Device, routes: Shape, experts: usize) -> Result<()> {
        let is_within = (1..=MOST_EXPERTS).contains(&experts);
        ensure!(is_within, InvalidInput, "a routed matmul takes a stack of 1 to {MOST_EXPERTS} experts, not {experts}");
        let count = routes.count();
        ensure!(count <= MOST_ROUTES as u64, InvalidInput, "{count} routes are past the limit of {MOST_ROUTES}");
        if let Some(map) = self.expert_map {
            let is_one_row = check_indices(device, "the expert map", map)?.rows == 1 && map.shape().cols > 0;
            ensure!(is_one_row, InvalidInput, "the expert map is {}, but must be one row", map.shape());
        }
        let ids = self.id_count(experts);
        match self.origin {
            Origin::Ids(ids) => {
                let top = check_indices(device, "the expert ids", ids)?.cols;
                ensure!(top > 0, InvalidInput, "the expert ids are {routes}, but each token needs one or more");
            }
            Origin::Offsets(offsets) => {
                let given = check_indices(device, "the offsets", offsets)?;
                let fits = given.rows == 1 && (ids..=ids + 1).contains(&given.cols);
                ensure!(fits, InvalidInput, "the offsets are {given}, but {ids} experts need one row of {}", ids + 1);
            }
            Origin::Router(router) => {
                let scored = router.choice(device)?.experts as usize;
                ensure!(scored == ids, InvalidInput, "the router scores {scored} experts, but there are {ids}");
                ensure!(self.weights.is_none(), InvalidInput, "a router gives its own weights, and takes no others");
            }
        }
        if let Some(weights) = self.weights {
            device.check_owns("the route weights", weights)?;
            let fits = weights.format().is_plain_float() && weights.shape() == routes && !weights.view.transposed;
            ensure!(
                fits,
                InvalidInput,
                "the route weights are {weights:?}, but must be f32, f16 or bf16, {routes} and not transposed"
            );
        }
        Ok(())
    }

    /// Records the sort of `routes`, which have been checked, for matmuls whose last result is `output`.
    pub(super) fn sort(
        &self,
        device: &Device,
        scratch: &mut Scratch,
        (routes, experts): (Shape, usize),
        tile_rows: [u32; 2],
        output: &Tensor,
    ) -> Result<Sorted> {
        if let Some(unsorted) = self.unsorted(device, scratch, routes, tile_rows)? {
            return Ok(unsorted);
        }
        let table = scratch.plane(device, "routes", Element::I32, table::shape(routes.count() as usize))?;
        let map = self.expert_map.map(words);
        let sort = SortCall {
            expert_map: map.as_ref(),
            table: Some(&table),
            fault_record: Some(device.fault_record(output)?),
            experts: experts as u32,
            id_count: self.id_count(experts) as u32,
            first_tile_rows: tile_rows[0],
            second_tile_rows: tile_rows[1],
            ..SortCall::default()
        };
        let kernel = |choice, indices| {
            let map = self.expert_map.map(|map| map.format().element);
            RouteKernel { choice, sort: Some(Sort { indices, by_offsets: self.is_by_offsets(), map }) }
        };
        let weights = match self.origin {
            Origin::Ids(given) | Origin::Offsets(given) => {
                let sort = SortCall { indices: Some(&words(given)), offset_count: given.shape().cols as u32, ..sort };
                device.launch(&kernel(None, given.format().element), &RouteCall { sort, ..RouteCall::of(routes) })?;
                self.weights.map(|weights| weights.view.codes.clone())
            }
            Origin::Router(router) => {
                let [ids, weights] = room_for_choice(device, scratch, routes)?;
                let call = RouteCall { choice: router.call(&ids, &weights), sort, ..RouteCall::of(routes) };
                device.launch(&kernel(Some(router.choice(device)?), Element::I32), &call)?;
                Some(weights)
            }
        };
        Ok(Sorted { table: Some(table), unsorted_ids: None, weights, routes, tile_rows })
    }

    /// One token's routes seldom share an expert, so CUDA's and HIP's matmuls take them as they come.
    fn unsorted(
        &self,
        device: &Device,
        scratch: &mut Scratch,
        routes: Shape,
        tile_rows: [u32; 2],
    ) -> Result<Option<Sorted>> {
        let is_few = routes.rows == 1 && routes.cols <= MOST_CHOICES;
        if !is_few || self.needs_table || self.expert_map.is_some() || device.hardware().matrix_gpu().is_none() {
            return Ok(None);
        }
        let (ids, weights) = match self.origin {
            Origin::Offsets(_) => return Ok(None),
            Origin::Ids(ids) => (ids.view.codes.clone(), self.weights.map(|weights| weights.view.codes.clone())),
            Origin::Router(router) => {
                let [ids, weights] = room_for_choice(device, scratch, routes)?;
                router.launch(router.choice(device)?, &ids, &weights)?;
                (ids, Some(weights))
            }
        };
        Ok(Some(Sorted { table: None, unsorted_ids: Some(ids), weights, routes, tile_rows }))
    }
}

fn room_for_choice(device: &Device, scratch: &mut Scratch, routes: Shape) -> Result<[PlaneView; 2]> {
    let ids = scratch.plane(device, "expert ids", Element::I32, routes)?;
    Ok([ids, scratch.plane(device, "route weights", Element::F32, routes)?])
}

/// Routes that the device has sorted by expert, or that need no sort.
pub(super) struct Sorted {
    pub table: Option<PlaneView>,
    pub unsorted_ids: Option<PlaneView>,
    pub weights: Option<PlaneView>,
    /// `[T, top]`.
    pub routes: Shape,
    /// Of each list of tiles.
    pub tile_rows: [u32; 2],
}

fn check_indices(device: &Device, name: &str, tensor: &Tensor) -> Result<Shape> {
    device.check_owns(name, tensor)?;
    let (format, shape) = (tensor.format(), tensor.shape());
    ensure!(format.element.is_index(), InvalidInput, "{name} must be i32, u32 or i64, not {format}");
    ensure!(shape.batch == 1, InvalidInput, "{name} must be one matrix, not {shape}");
    ensure!(!tensor.view.transposed, InvalidInput, "{name} can't be a transposed view");
    Ok(shape)
}

/// Indices as the kernels read them.
fn words(indices: &Tensor) -> PlaneView {
    let plane = &indices.view.codes;
    let shape = Shape { cols: plane.row_bytes() as usize / size_of::<i32>(), ..plane.shape };
    PlaneView { element: Element::I32, shape, ..plane.clone() }
}

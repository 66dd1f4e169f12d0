//! From a task to launches: each kernel's arguments, grid and workspace.

use bytemuck::{Pod, Zeroable};

use crate::Result;
use crate::backend::{MatmulTask, PlaneView, Task, View};
use crate::error::error;
use crate::format::Shape;
use crate::plan::cast::CastPlan;
use crate::plan::mma::{Resources, k_per_split};
use crate::plan::{Kernel, Order, Plan, Signature};

const CONVERT_THREADS: u32 = 256;
/// The conversions loop over what a grid of this size leaves.
const MOST_CONVERT_BLOCKS: u64 = 1 << 20;

/// One kernel function on a one-dimensional grid.
pub(in crate::backend) struct Launch<'a> {
    pub entry: &'static str,
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    /// The kernel calls `wait_for_previous_kernel`, so it may start before that one ends.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "HIP has no such launch"))]
    pub may_start_early: bool,
    /// Its one argument.
    pub params: &'a [u8],
}

/// What a driver does for these kernels, on one stream.
pub(in crate::backend) trait Queue {
    /// The device address of a plane's first byte.
    fn address(&self, plane: &PlaneView) -> Result<u64>;

    /// Memory that holds anything, and is this task's until the next.
    fn workspace(&mut self, bytes: u64) -> Result<u64>;

    /// 32-bit zeros, which every kernel leaves as zeros.
    fn counters(&mut self, count: u64) -> Result<u64>;

    fn clear(&mut self, address: u64, bytes: u64) -> Result<()>;

    fn launch(&mut self, launch: &Launch) -> Result<()>;
}

// These mirror the structs of the same names in the kernels.

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(in crate::backend) struct Plane {
    pub base: u64,
    pub row_stride: u64,
    pub batch_stride: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(in crate::backend) struct Tensor {
    pub codes: Plane,
    pub scale: Plane,
    pub shift: Plane,
    pub tensor_scale: Plane,
    pub rows: u32,
    pub cols: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(in crate::backend) struct ConvertParams {
    source: Tensor,
    target: Tensor,
    workspace: u64,
    batch: u64,
    row_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(in crate::backend) struct MatmulParams {
    pub a: Tensor,
    pub b: Tensor,
    pub out: Plane,
    bias: Plane,
    addend: Plane,
    pub partial_sums: u64,
    pub arrivals: u64,
    alpha: f32,
    tiles_m: u32,
    tiles_n: u32,
    tile_order: u32,
    splits: u32,
    split_k: u32,
}

impl Plane {
    pub fn new<'a>(queue: &impl Queue, plane: impl Into<Option<&'a PlaneView>>) -> Result<Self> {
        let Some(plane) = plane.into() else { return Ok(Self::default()) };
        let batch_stride = if plane.shape.batch == 1 { 0 } else { plane.batch_stride };
        Ok(Self { base: queue.address(plane)?, row_stride: plane.row_stride, batch_stride })
    }
}

impl Tensor {
    fn new(queue: &impl Queue, view: &View) -> Result<Self> {
        Ok(Self {
            scale: Plane::new(queue, view.scale.as_ref())?,
            shift: Plane::new(queue, view.shift.as_ref())?,
            tensor_scale: Plane::new(queue, view.tensor_scale.as_ref())?,
            ..Self::plain(queue, &view.codes, view.logical_shape())?
        })
    }

    fn plain(queue: &impl Queue, codes: &PlaneView, shape: Shape) -> Result<Self> {
        Ok(Self {
            codes: Plane::new(queue, codes)?,
            rows: shape.rows as u32,
            cols: shape.cols as u32,
            ..Self::default()
        })
    }
}

pub(in crate::backend) fn grid(blocks: u64) -> Result<u32> {
    let fitted =
        i32::try_from(blocks).map_err(|_| error!(Unsupported, "{blocks} blocks are more than one launch can hold"))?;
    Ok(fitted as u32)
}

impl ConvertParams {
    pub fn new(source: Tensor, target: Tensor, shape: Shape) -> Self {
        Self { source, target, batch: shape.batch as u64, ..Self::default() }
    }

    fn for_copy(queue: &impl Queue, source: &PlaneView, target: &PlaneView) -> Result<Self> {
        let [from, to] = [source, target].map(|plane| Tensor::plain(queue, plane, plane.shape));
        Ok(Self { row_bytes: target.row_bytes(), ..Self::new(from?, to?, target.shape) })
    }

    fn launch_blocks(&self, queue: &mut impl Queue, entry: &'static str, blocks: u64) -> Result<()> {
        let (blocks, params) = (grid(blocks)?, bytemuck::bytes_of(self));
        queue.launch(&Launch {
            entry,
            blocks,
            threads: CONVERT_THREADS,
            shared_bytes: 0,
            may_start_early: false,
            params,
        })
    }

    /// Launches a kernel that loops over its grid, with about a thread for each of `items`.
    pub fn launch(&self, queue: &mut impl Queue, entry: &'static str, items: u64) -> Result<()> {
        self.launch_blocks(queue, entry, items.div_ceil(CONVERT_THREADS.into()).clamp(1, MOST_CONVERT_BLOCKS))
    }
}

impl MatmulParams {
    /// With K unsplit.
    pub fn new(queue: &impl Queue, plan: &Plan, task: &MatmulTask, [tiles_m, tiles_n]: [u32; 2]) -> Result<Self> {
        Ok(Self {
            a: Tensor::new(queue, task.a)?,
            b: Tensor::new(queue, task.b)?,
            out: Plane::new(queue, task.out)?,
            bias: Plane::new(queue, task.bias)?,
            addend: Plane::new(queue, task.addend)?,
            alpha: task.alpha,
            tiles_m,
            tiles_n,
            tile_order: plan.tile_order.min(tiles_m),
            ..Self::zeroed()
        })
    }
}

fn matmul(queue: &mut impl Queue, signature: &Signature, plan: &Plan, task: &MatmulTask) -> Result<()> {
    let Shape { batch, rows, cols } = task.out.shape;
    let (tiles_m, tiles_n) = ((rows as u32).div_ceil(plan.block.m), (cols as u32).div_ceil(plan.block.n));
    let tiles = batch as u64 * u64::from(tiles_m) * u64::from(tiles_n);
    let split_k = k_per_split(signature, plan, task.k());
    let splits = task.k().div_ceil(split_k).max(1) as u32;
    let blocks = grid(tiles * u64::from(splits))?;
    let (partial_sums, arrivals) = match plan.split_k {
        1 => (0, 0),
        _ => (queue.workspace(u64::from(blocks) * u64::from(plan.block.m * plan.block.n) * 4)?, queue.counters(tiles)?),
    };
    let unsplit = MatmulParams::new(queue, plan, task, [tiles_m, tiles_n])?;
    let params = MatmulParams { partial_sums, arrivals, splits, split_k: split_k as u32, ..unsplit };
    let resources = Resources::new(signature, plan);
    let (threads, shared_bytes, params) = (resources.threads(), resources.shared_bytes(), bytemuck::bytes_of(&params));
    queue.launch(&Launch { entry: "matmul", blocks, threads, shared_bytes, may_start_early: true, params })
}

fn quantize(queue: &mut impl Queue, source: &View, target: &View) -> Result<()> {
    let mut params = ConvertParams::new(Tensor::new(queue, source)?, Tensor::new(queue, target)?, target.shape);
    let words = target.codes.compact_bytes() / 4;
    let Some(scale) = &target.scale else { return params.launch(queue, "dequantize", words) };

    let blocks = scale.shape.count();
    let key_bytes = 4 * (params.batch + 2 * blocks);
    params.workspace = queue.workspace(key_bytes)?;
    queue.clear(params.workspace, key_bytes)?;
    params.launch(queue, "find_ranges", target.shape.count() / 16)?;
    params.launch(queue, "write_scales", blocks)?;
    params.launch(queue, "quantize", words)
}

/// Records the launches of `task`, which `kernel` was compiled for.
pub(in crate::backend) fn record(queue: &mut impl Queue, kernel: &Kernel, task: &Task) -> Result<()> {
    match *task {
        Task::Matmul(task) => match kernel {
            Kernel::Matmul { signature, plan } => matmul(queue, signature, plan, &task),
            _ => Err(error!(Internal, "a matmul was given another kernel")),
        },
        Task::Cast(task) => match kernel {
            Kernel::Cast { signature, plan: CastPlan::Native(plan) } => {
                super::cast::record(queue, signature, plan, task)
            }
            _ => Err(error!(Internal, "a cast was given another kernel")),
        },
        Task::Quantize { source, target } => quantize(queue, source, target),
        Task::Dequantize { source, target } => {
            let params = ConvertParams::new(
                Tensor::new(queue, source)?,
                Tensor::plain(queue, target, target.shape)?,
                target.shape,
            );
            params.launch(queue, "dequantize", target.compact_bytes() / 4)
        }
        Task::Prepare { source, target } if target.order == Order::Stored => {
            source.planes().zip(target.planes()).try_for_each(|(from, to)| {
                ConvertParams::for_copy(queue, from, to)?.launch(queue, "copy_bytes", to.compact_bytes() / 4)
            })
        }
        Task::Prepare { source, target } => {
            let params = ConvertParams::new(Tensor::new(queue, source)?, Tensor::new(queue, target)?, target.shape);
            params.launch(queue, "prepare", target.codes.compact_bytes() / 4)
        }
        Task::Gather { source, columns, target } => {
            let params =
                ConvertParams { workspace: queue.address(columns)?, ..ConvertParams::for_copy(queue, source, target)? };
            params.launch(queue, "gather", target.compact_bytes() / 4)
        }
        Task::Copy { source, target } => {
            let blocks = target.span().end.div_ceil(16 * u64::from(CONVERT_THREADS));
            ConvertParams::for_copy(queue, source, target)?.launch_blocks(queue, "copy_vectors", blocks)
        }
    }
}

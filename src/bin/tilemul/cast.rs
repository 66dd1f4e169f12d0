//! `tilemul cast`.

use std::path::PathBuf;

use tilemul::{Axes, Cast, CheckpointWriter, Format, Op, ScaleRule, Tensor, TensorInfo};

use crate::model::Operand;
use crate::output::{say, shown};
use crate::{Global, Outcome, destination, overflow};

const HELP: &str = "\
An operand is FILE, or FILE:TENSOR when the file holds several.

An OP is none, or one of:
  gelu silu qgelu relu srelu                     act(x)
  dgelu dsilu dqgelu drelu dsrelu                act'(x)·grad
  geglu swiglu qgeglu reglu sreglu cswiglu       act(a)·g, where a and g are the halves of a row
  dgeglu dswiglu dqgeglu dreglu dsreglu dcswiglu the gradients for a and for g";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// An f32, f16 or bf16 matrix, or a stack of them
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The safetensors file to write, with those of `row`, `col`, `dbias` and `amax` that are asked for
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Any format, such as e4m3-g128, int8-row, nvfp4 or bf16
    #[arg(long, default_value = "mxfp8")]
    format: String,
    /// Which way the blocks run: row, col or both. With super-blocks, as in q4_k, `col` is written as `col_transposed`
    #[arg(long, default_value_t)]
    axes: Axes,
    /// What to compute before the cast
    #[arg(long, default_value_t)]
    op: Op,
    /// The gradient that a backward op takes
    #[arg(long, value_name = "FILE")]
    grad: Option<PathBuf>,
    /// How MX scales are rounded: ceil or floor
    #[arg(long, default_value_t)]
    rule: ScaleRule,
    /// Store MX scales in the order that cuBLAS reads on Blackwell
    #[arg(long)]
    swizzle: bool,
    /// Also write the sum of each column of the op's result
    #[arg(long)]
    dbias: bool,
    /// Also write the largest magnitude of the op's result
    #[arg(long)]
    amax: bool,
    /// A gated op takes a from the even columns and g from the odd ones
    #[arg(long)]
    interleaved: bool,
    /// Where cswiglu clamps [default: 7]
    #[arg(long, value_name = "L", allow_negative_numbers = true)]
    limit: Option<f32>,
    /// cswiglu's α [default: 1.702]
    #[arg(long, allow_negative_numbers = true)]
    alpha: Option<f32>,
}

impl Args {
    fn configure<'a>(&self, cast: Cast<'a>) -> Cast<'a> {
        let cast = cast.op(self.op).axes(self.axes).rule(self.rule);
        let cast = self.limit.into_iter().fold(cast, Cast::swiglu_limit);
        let cast = self.alpha.into_iter().fold(cast, Cast::swiglu_alpha);
        let cast = if self.interleaved { cast.interleaved() } else { cast };
        let cast = if self.dbias { cast.dbias() } else { cast };
        if self.amax { cast.amax() } else { cast }
    }
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let format: Format = args.format.parse()?;
    let input = Operand::open(&args.input)?;
    let grad = args.grad.as_deref().map(Operand::open).transpose()?;
    let models: Vec<_> = grad.iter().chain([&input]).map(|operand| &operand.model).collect();
    destination::check_name(&args.output)?;
    destination::check_spares(&args.output, models.clone())?;

    let device = global.device()?;
    let x = input.upload(&device)?;
    let grad = grad.as_ref().map(|grad| grad.upload(&device)).transpose()?;
    let out = args.configure(grad.iter().fold(device.cast(&x, format), Cast::grad)).run()?;

    let dims = input.info.dims();
    let lines = &dims[..dims.len().saturating_sub(1)];
    // A sum is a vector, or one row for each matrix of a stack.
    let one_line = &if dims.len() > 2 { [&dims[..dims.len() - 2], &[1]].concat() } else { Vec::new() }[..];
    let describe = |name, tensor: &Tensor, outer: &[usize]| {
        let info = TensorInfo::new(name, tensor.format(), &[outer, &[tensor.shape().cols()]].concat())?;
        if args.swizzle && matches!(name, "row" | "col") { info.with_swizzled_scales() } else { Ok(info) }
    };
    // A file has super-blocks only along its rows.
    let columns =
        &[&lines[..lines.len().saturating_sub(1)], &[out.col().map_or(0, |col| col.shape().cols())]].concat()[..];
    let col = match format.has_super_blocks() {
        true => ("col_transposed", out.col().map(Tensor::transpose), columns),
        false => ("col", out.col().cloned(), lines),
    };
    let outputs = [
        ("row", out.row().cloned(), lines),
        col,
        ("dbias", out.dbias().cloned(), one_line),
        ("amax", out.amax().cloned(), one_line),
    ];
    let asked: Vec<_> =
        outputs.into_iter().filter_map(|(name, tensor, outer)| Some((name, tensor.ok()?, outer))).collect();
    let infos =
        asked.iter().map(|(name, tensor, outer)| describe(*name, tensor, outer)).collect::<Result<Vec<_>, _>>()?;

    let mut writer =
        destination::file(models, || CheckpointWriter::create_for_activations(&args.output, infos.clone()))?;
    let advice = if x.format() == Format::F16 { "give the input as bf16 or f32" } else { "use --format bf16" };
    for (name, tensor, _) in asked {
        overflow::check(&device, (name, &tensor), grad.iter().chain([&x]), advice)?;
        writer.write(name, &tensor.to_planes()?)?;
    }
    writer.finish()?;
    let summary = infos.iter().map(|info| format!("{} ({} {:?})", info.name(), info.type_name(), info.dims()));
    say!("wrote {} to {}", summary.collect::<Vec<_>>().join(", "), shown(&args.output))
}

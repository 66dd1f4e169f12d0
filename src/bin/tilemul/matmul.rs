//! `tilemul matmul`.

use std::path::PathBuf;

use tilemul::{CheckpointWriter, Device, Format, HostTensor, Matmul, Routing, Tensor, TensorInfo};

use crate::model::Operand;
use crate::output::{say, shown};
use crate::{Global, Outcome, destination, overflow};

#[derive(clap::Args)]
#[command(after_help = "An operand is FILE, or FILE:TENSOR when the file holds several.")]
pub struct Args {
    /// [M, K], or a stack of such
    a: PathBuf,
    /// [N, K], or a stack of such
    b: PathBuf,
    /// The safetensors file to write, with the one tensor `c`
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// f32, f16, bf16 or i32 [default: A's if it is a float, i32 for int8 x int8, otherwise bf16]
    #[arg(long, value_name = "TYPE")]
    out_type: Option<String>,
    /// Round an f32 A to bf16 or f16 first, which is faster on matrix cores
    #[arg(long, value_name = "TYPE")]
    round_a: Option<String>,
    /// A vector of N, added to every row. With --ids it may be [E, N], a row for each expert
    #[arg(long, value_name = "FILE")]
    bias: Option<PathBuf>,
    /// Expert ids [T, top], as I32, U32 or I64. B is then a stack of experts, A is [T, K] or [T, top, K], and c is
    /// [T, top, N]
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,
    /// Weights [T, top], by which each token's results are summed, so that c is [T, N]
    #[arg(long, value_name = "FILE", requires = "ids")]
    route_weights: Option<PathBuf>,
    /// Read A as [K, M]
    #[arg(long)]
    trans_a: bool,
    /// Read B as [K, N]
    #[arg(long)]
    trans_b: bool,
}

/// The product's axes before its last two.
fn stack_axes<'a>(a: &'a TensorInfo, b: &'a TensorInfo) -> Outcome<&'a [usize]> {
    let [a, b] = [a, b].map(|info| &info.dims()[..info.dims().len().saturating_sub(2)]);
    match [a, b].map(|axes| axes.iter().all(|&axis| axis == 1)) {
        [true, true] => Ok(if a.len() < b.len() { b } else { a }),
        [true, false] => Ok(b),
        [false, is_one] if is_one || a == b => Ok(a),
        _ => Err(format!("A is a stack of {a:?} matrices but B of {b:?}").into()),
    }
}

/// A routed product's axes before its last two.
fn route_axes<'a>(ids: &'a TensorInfo, a: &[usize], args: &Args) -> Outcome<&'a [usize]> {
    let dims @ &[tokens, _] = ids.dims() else {
        return Err(format!("the expert ids are {:?}, but must be [T, top]", ids.dims()).into());
    };
    // As a tensor, `[top, K]` would pass for one token's `[1, top, K]`.
    if a.len() == 2 && a[usize::from(args.trans_a)] != tokens {
        return Err(format!("A is {a:?} and the expert ids are {dims:?}, but both need a row for each token").into());
    }
    Ok(&dims[..usize::from(args.route_weights.is_none())])
}

/// A file has the experts' biases as the rows of a matrix, and a matmul takes them as a stack.
fn upload_biases(device: &Device, bias: &Operand) -> tilemul::Result<Tensor> {
    let host = bias.model.read(bias.info.name())?;
    match *bias.info.dims() {
        [experts, cols] if host.format().is_plain_float() => {
            device.upload_planes(&HostTensor::new(host.format(), [experts, 1, cols], host.planes())?)
        }
        _ => device.upload_planes(&host),
    }
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let out_type: Option<Format> = args.out_type.as_deref().map(str::parse).transpose()?;
    let rounding: Option<Format> = args.round_a.as_deref().map(str::parse).transpose()?;
    let (a, b) = (Operand::open(&args.a)?, Operand::open(&args.b)?);
    let open = |path: &Option<PathBuf>| path.as_deref().map(Operand::open).transpose();
    let (bias, ids, weights) = (open(&args.bias)?, open(&args.ids)?, open(&args.route_weights)?);
    let operands = [&bias, &ids, &weights].into_iter().flatten().chain([&a, &b]);
    let models: Vec<_> = operands.map(|operand| &operand.model).collect();
    destination::check_name(&args.output)?;
    destination::check_spares(&args.output, models.clone())?;
    // A tensor's leading axes would pass for one, of all their experts or tokens.
    for (name, operand) in [("A", Some(&a)), ("B", Some(&b)), ("the bias", bias.as_ref())] {
        if let Some(dims @ [_, _, _, _, ..]) = operand.filter(|_| ids.is_some()).map(|operand| operand.info.dims()) {
            return Err(format!("{name} is {dims:?}, but with --ids it has at most three axes").into());
        }
    }
    let stack =
        ids.as_ref().map_or_else(|| stack_axes(&a.info, &b.info), |ids| route_axes(&ids.info, a.info.dims(), &args))?;

    let device = global.device()?;
    let upload = |operand: &Operand, transposed| {
        operand.upload(&device).map(|tensor| if transposed { tensor.transpose() } else { tensor })
    };
    let (a, b) = (upload(&a, args.trans_a)?, upload(&b, args.trans_b)?);
    let bias =
        bias.as_ref().map(|bias| if ids.is_some() { upload_biases(&device, bias) } else { bias.upload(&device) });
    let [ids, weights] = [&ids, &weights].map(|operand| operand.as_ref().map(|operand| operand.upload(&device)));
    let (bias, ids, weights) = (bias.transpose()?, ids.transpose()?, weights.transpose()?);
    let routing = ids.as_ref().map(|ids| weights.iter().fold(Routing::ids(ids), Routing::weights));
    let call = rounding.into_iter().fold(device.matmul(&a, &b), Matmul::round_activations);
    let call = bias.as_ref().map_or(call, |bias| call.bias(bias));
    let call = routing.into_iter().fold(call, Matmul::routed);
    let c = out_type.map_or(call, |format| call.output(format)).run()?;
    // An id out of range is reported here, before its NaN can pass for an overflow.
    device.synchronize()?;
    overflow::check(&device, ("c", &c), bias.iter().chain(&weights).chain([&a, &b]), "use --out-type bf16 or f32")?;

    let dims = [stack, &[c.shape().rows(), c.shape().cols()]].concat();
    let info = TensorInfo::new("c", c.format(), &dims)?;
    let mut writer = destination::file(models, || CheckpointWriter::create_for_activations(&args.output, [info]))?;
    writer.write("c", &c.to_planes()?)?;
    writer.finish()?;
    say!("wrote c, {} {dims:?}, to {}", c.format(), shown(&args.output))
}

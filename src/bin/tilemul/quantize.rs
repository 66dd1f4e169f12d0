//! `tilemul quantize`.

use std::path::PathBuf;

use globset::Glob;
use indicatif::DecimalBytes;
use tilemul::TensorInfo;

use crate::model_folder::{self, ModelFolder, converted};
use crate::output::{say, shown};
use crate::recipe::Recipe;
use crate::{Global, Outcome, destination, model};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors or GGUF file, a model's folder, or a hub id
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write. A folder or a hub id gives a folder, unless this ends in .safetensors
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Such as int4-g128, int4-g32-zp, int8-row, e4m3-128x128, mxfp8, mxfp4 or nvfp4
    #[arg(long, value_name = "FORMAT")]
    format: String,
    /// Keep the tensors whose names match, such as '*lm_head*'. May be repeated
    #[arg(long, value_name = "GLOB")]
    skip: Vec<Glob>,
}

impl Args {
    fn names_a_file(&self) -> bool {
        self.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"))
    }
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let (format, output) = (args.format.parse()?, shown(&args.output));
    if !args.output.is_dir() {
        destination::check_name(&args.output)?;
    }
    let model = model::open(&args.input)?;
    let recipe = Recipe::new(&model, format, &args.skip);
    let results = recipe.results()?;
    let is_in_place = model.folder().is_none() && destination::is_in_place(&args.input, &args.output);
    if is_in_place && destination::is_imported(&args.input, &model)? {
        return Err(format!("{output} is in another tool's scheme, which it would lose: choose another output").into());
    }
    if is_in_place && recipe.changes_nothing() {
        return say!("{}\n{output} has nothing to quantize, and is unchanged", recipe.summary(&results));
    }

    let device = global.device()?;
    let mut left_out = Vec::new();
    if model.folder().is_none() || args.names_a_file() {
        if !is_in_place {
            destination::check_spares(&args.output, [&model])?;
        }
        let create = || converted(&model, &args.output, results.clone(), None);
        recipe.write(&device, destination::file([&model], create)?)?;
    } else {
        left_out = model_folder::left_out(&model)?;
        if !args.input.exists() {
            left_out.push("any subfolders, archives and other weights that the hub has".into());
        }
        let folder = ModelFolder::create(&args.output, &model)?;
        recipe.write(&device, folder.weights(results.clone(), &model)?)?;
        folder.finish()?;
    }
    say!("{}", recipe.summary(&results))?;
    if !left_out.is_empty() {
        say!("left out: {}", left_out.join(", "))?;
    }
    say!("wrote {} to {output}", DecimalBytes(results.iter().map(TensorInfo::bytes).sum()))
}

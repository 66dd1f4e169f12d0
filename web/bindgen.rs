//! Writes the JavaScript half of a wasm module. This builds in a fraction of the time that wasm-bindgen's command takes.

use std::error::Error;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn Error>> {
    let [folder, module, name] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: bindgen FOLDER MODULE NAME".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name(name).web(true)?.typescript(true).omit_default_module_path(false);
    Ok(bindgen.remove_name_section(true).remove_producers_section(true).generate(folder)?)
}

//! Imports between the crate's top-level modules point one way, so they have no circles.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// A module may import only from those in later rows.
const LAYERS: &[&[&str]] = &[
    &["model", "tools", "wgpu31"],
    &["ops", "checkpoint"],
    &["tensor"],
    &["backend"],
    &["plan"],
    &["hardware"],
    &["format"],
    &["cache"],
    &["error"],
];

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The code under `path`, without its comments and its tests, which may use any layer.
fn code(path: &Path) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return String::new();
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.map(|line| line.split("//").next().unwrap().to_owned() + "\n").collect()
}

/// The first name of each path that `text` starts with: one for `a::b`, and two for `{a::b, c}`.
fn first_names(text: &str) -> Vec<&str> {
    let word = |text| str::split(str::trim_start(text), |letter| !is_word(letter)).next().unwrap();
    let (mut names, mut depth) = (vec![word(text)], 0);
    for (index, letter) in text.char_indices() {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        match (depth, letter) {
            (0, _) => break,
            (1, '{' | ',') => names.push(word(&text[index + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The top-level modules that `code` names, directly or through what lib.rs exports.
fn imports(code: &str) -> BTreeSet<String> {
    let root = fs::read_to_string(source_folder().join("lib.rs")).unwrap();
    let exports = root.split("pub use ").skip(1).filter_map(|rest| rest.split_once("::"));
    let homes: BTreeMap<&str, &str> =
        exports.flat_map(|(module, names)| first_names(names).into_iter().map(move |name| (name, module))).collect();
    let names = code.split("crate::").skip(1).flat_map(first_names);
    names.map(|name| homes.get(name).unwrap_or(&name).to_string()).filter(|module| module != "half").collect()
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("{module} is in no layer"))
}

#[test]
fn every_import_is_from_a_lower_layer() {
    let mut upward = Vec::new();
    for entry in fs::read_dir(source_folder()).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["lib", "bin"].contains(&module) {
            let wrong = imports(&code(&path)).into_iter().filter(|used| used != module && layer(used) <= layer(module));
            upward.extend(wrong.map(|used| format!("{module} imports {used}")));
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn an_import_is_seen_however_it_is_spelled() {
    let code = "use crate::{Device, bf16, plan::{Tile, gcd}};\nlet x = crate::ops::pin(); crate::Result";
    assert_eq!(Vec::from_iter(imports(code)), ["error", "ops", "plan", "tensor"]);
}

//! `tilemul tune`, and what later runs make of its store.

use std::fs;
use std::path::Path;
use std::process::Command;

const CASE: &str = "f16:int4-g128:1x16x512";

/// Standard output and standard error.
fn tilemul(cache: &Path, arguments: &[&str]) -> [String; 2] {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilemul"));
    let output =
        command.env("TILEMUL_CACHE_DIR", cache).args(["--backend", "webgpu"]).args(arguments).output().unwrap();
    let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{texts:?}");
    texts
}

#[test]
fn later_runs_use_the_stored_plan_unless_the_store_is_damaged() {
    let cache = tempfile::tempdir().unwrap();
    let bench = |flags: &[&str]| tilemul(cache.path(), &[&["bench", CASE, "--show-plan"], flags].concat());
    assert!(bench(&["--tuned"])[0].contains("tile_order=8"));
    assert!(!cache.path().join("tuned").exists(), "nothing tunes unasked");

    let [report, _] = tilemul(cache.path(), &["tune", CASE, "--budget", "0", "--show-plan"]);
    assert!(report.contains("tile_order=8") && report.contains(CASE), "{report}");
    let mut files = fs::read_dir(cache.path().join("tuned")).unwrap().map(|entry| entry.unwrap().path());
    let store = files.find(|path| path.extension().is_some()).unwrap();
    // Which plan wins is up to the clock, so the stored one is marked.
    fs::write(&store, fs::read_to_string(&store).unwrap().replace("tile_order=8", "tile_order=3")).unwrap();
    assert!(bench(&["--tuned"])[0].contains("tile_order=3"));
    assert!(bench(&[])[0].contains("tile_order=8"));

    fs::write(&store, "[{").unwrap();
    let [table, warnings] = bench(&["--tuned"]);
    assert!(table.contains("tile_order=8") && warnings.contains("ignoring the tuned plans"), "{warnings}");
}

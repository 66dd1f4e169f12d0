//! Plans of the matrix-vector kernel that a software adapter would not choose.

use tilemul::tools::Verdict;
use tilemul::{BackendKind, Device, Result};

#[test]
fn laps_and_half_runs_conform() -> Result<()> {
    for (pair, block, warp) in [
        ("f16:q5_0", "1x16x1024", "1x4x32"),
        ("f32:q4_k", "1x16x1024", "1x4x32"),
        ("f16:q4_k", "1x4x512", "1x4x16"),
        ("bf16:q6_k", "1x4x512", "1x4x16"),
    ] {
        let device = Device::new(BackendKind::WebGpu)?.pinned("block", block)?.pinned("warp", warp)?;
        let device = device.pinned("instruction", "fma.f32")?.pinned("split_k", "1")?;
        let cases = device.check().full(true).matching(&format!("pair/{pair}:")).run(|_| ());
        assert!(!cases.is_empty() && cases.iter().all(|case| *case.verdict() == Verdict::Passed), "{cases:#?}");
    }
    Ok(())
}

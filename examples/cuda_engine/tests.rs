//! What an engine counts on. These need a CUDA driver, real or emulated, so they run only when asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudarc::driver::sys;
use tilemul::{ErrorKind, Gate, Op, Prepared, Routing};

use super::*;

/// With K split, so that calls use the workspace.
fn start() -> Outcome<(Engine, Device, Prepared)> {
    let engine = Engine::start()?;
    let device = on_engine_stream(&engine)?.pinned("split_k", "4")?;
    let weight = device.prepare(&filled(&device, 0.5, [N, K])?).run()?;
    Ok((engine, device, weight))
}

fn filled(device: &Device, value: f32, [rows, cols]: [usize; 2]) -> tilemul::Result<Tensor> {
    device.upload(&vec![bf16::from_f32(value); rows * cols], [rows, cols])
}

fn is_all(tensor: &Tensor, value: f32) -> Outcome<bool> {
    Ok(tensor.to_vec::<bf16>()?.iter().all(|got| got.to_f32() == value))
}

fn kind<T>(result: tilemul::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[test]
#[ignore = "needs CUDA"]
fn the_example_runs() -> Outcome {
    main()
}

#[test]
#[ignore = "needs CUDA"]
fn a_graph_keeps_its_workspace_and_kernels() -> Outcome {
    let (engine, device, weight) = start()?;
    // SAFETY: the stream is never destroyed.
    let capturing = unsafe { device.on_raw_stream(engine.stream.cast()) }?;
    let (x, mut y) = (filled(&device, 1.0, [1, K])?, filled(&device, 0.0, [1, N])?);
    // Nothing is warm: the kernel and the workspace are made during the capture.
    let (graph, recorded) = engine.capture(|| capturing.matmul(&x, &weight).accumulate().run_into(&mut y))?;
    recorded?;
    let small = capturing.workspace_bytes()?;
    let many_rows = filled(&device, 2.0, [512, K])?;
    assert!(is_all(&capturing.matmul(&many_rows, &weight).run()?, 2048.0)?);
    assert!(0 < small && small < capturing.workspace_bytes()?);
    drop(capturing);

    // Memory that had been freed would be handed out here, and the replays would write to it.
    let bystanders = [small, 1 << 20].map(|bytes| filled(&device, 7.0, [1, bytes as usize / 2]));
    // SAFETY: the device and the tensors are alive.
    (0..3).try_for_each(|_| unsafe { engine.replay(&graph) })?;
    assert!(is_all(&y, 3.0 * 1024.0)?);
    for bystander in bystanders {
        assert!(is_all(&bystander?, 7.0)?);
    }
    Ok(())
}

#[test]
#[ignore = "needs CUDA"]
fn a_cast_can_first_be_used_in_a_capture() -> Outcome {
    let (engine, device, _) = start()?;
    let x = filled(&device, 32.0, [64, 64])?;
    let (graph, cast) = engine.capture(|| device.cast(&x, Format::MXFP8).op(Op::Gelu).both_axes().run())?;
    let cast = cast?;
    // Each limit has a table of its own, which pushes the graph's out of the cache.
    for limit in 1..=70_u8 {
        device.cast(&x, Format::MXFP8).op(Op::ClampedSwiglu).swiglu_limit(limit.into()).run()?;
    }
    // SAFETY: the device and the tensors are alive.
    unsafe { engine.replay(&graph) }?;
    assert!(is_all(&device.dequantize(cast.col()?, Format::BF16)?, 32.0)?);
    Ok(())
}

#[test]
#[ignore = "needs CUDA"]
fn a_wait_in_a_capture_is_an_error_that_spoils_nothing() -> Outcome {
    let (engine, device, weight) = start()?;
    let (x, mut y) = (filled(&device, 1.0, [1, K])?, filled(&device, 0.0, [1, N])?);
    let dropped = filled(&device, 1.0, [1, K])?;
    let (graph, kinds) = engine.capture(|| {
        drop(dropped);
        [kind(device.synchronize()), kind(x.to_vec::<bf16>()), kind(device.matmul(&x, &weight).run_into(&mut y))]
    })?;
    assert_eq!(kinds, [Some(ErrorKind::InvalidInput), Some(ErrorKind::InvalidInput), None]);
    // SAFETY: the device and the tensors are alive.
    unsafe { engine.replay(&graph) }?;
    assert!(is_all(&y, 1024.0)?);
    Ok(())
}

#[test]
#[ignore = "needs CUDA"]
fn bad_regions_are_errors() -> Outcome {
    let (engine, device, weight) = start()?;
    let (buffer, x) = share(&engine, &device, Format::BF16, [2, K])?;
    let wrap = |rows: usize, region: Region| device.wrap(Format::BF16, [rows, N], [(Plane::Codes, region)]);
    let odd = Buffer { address: buffer.address + 1, bytes: 1024 };
    for refused in [
        kind(wrap(17, region(buffer))),
        kind(wrap(2, region(buffer).row_stride(2))),
        kind(wrap(2, region(buffer).row_stride(u64::MAX))),
        kind(wrap(2, region(odd))),
        kind(wrap(2, region(Buffer { address: 0, bytes: 1024 }))),
        kind(device.wrap(Format::MXFP8, [1, 32], [(Plane::Codes, region(buffer))])),
        kind(device.matmul(&x, &weight).run_into(&mut wrap(2, region(buffer))?)),
        kind(device.set_workspace(region(odd))),
    ] {
        assert_eq!(refused, Some(ErrorKind::InvalidInput));
    }
    device.set_workspace(region(engine.allocate(256)?))?;
    assert_eq!(kind(device.matmul(&x, &weight).run()), Some(ErrorKind::OutOfMemory));
    device.set_workspace(region(engine.allocate(device.workspace_bytes()?)?))?;
    assert!(is_all(&device.matmul(&filled(&device, 1.0, [2, K])?, &weight).run()?, 1024.0)?);
    Ok(())
}

#[test]
#[ignore = "needs CUDA"]
fn each_call_takes_its_room_from_the_engine_s_allocator() -> Outcome {
    let (engine, device, weight) = start()?;
    let arena = engine.allocate(1 << 20)?;
    engine.write(arena, &vec![f32::NAN; 1 << 18])?;
    let used = Arc::new(AtomicU64::new(0));
    let counted = used.clone();
    let allocate = move |bytes: u64| {
        let start = counted.fetch_add(bytes.next_multiple_of(256), Relaxed);
        (start + bytes <= arena.bytes).then_some(arena.address + start)
    };
    // SAFETY: the arena is never freed, and no part of it is given out twice.
    unsafe { device.set_allocator(allocate) }?;

    let x = filled(&device, 1.0, [2, K])?;
    assert!(is_all(&device.matmul(&x, &weight).run()?, 1024.0)?);
    assert!(used.load(Relaxed) >= device.workspace_bytes()?.max(1));
    // A sort hands its table to the matmul.
    let (before, ids) = (used.load(Relaxed), device.upload(&[0_i32; 2], [2, 1])?);
    assert!(is_all(&device.matmul(&x, &weight).routed(Routing::ids(&ids)).run()?, 1024.0)?);
    assert!(used.swap(arena.bytes, Relaxed) > before);
    assert_eq!(kind(device.matmul(&x, &weight).run()), Some(ErrorKind::OutOfMemory));
    Ok(())
}

#[test]
#[ignore = "needs CUDA"]
fn the_engine_reads_a_result_where_it_lies() -> Outcome {
    let (engine, device, weight) = start()?;
    let y = device.matmul(&filled(&device, 1.0, [3, K])?, &weight).run()?;
    let last_row = y.slice_rows(2..3)?.raw_plane(Plane::Codes)?;
    let values: Vec<bf16> = engine.read(Buffer { address: last_row.address, bytes: last_row.row_stride })?;
    assert_eq!(values, [bf16::from_f32(1024.0); N]);
    Ok(())
}

#[test]
#[ignore = "needs CUDA"]
fn calls_on_a_default_stream_keep_their_order_across_threads() -> Outcome {
    let (_engine, device, weight) = start()?;
    let x = filled(&device, 1.0, [1, K])?;
    let [null, legacy, per_thread] = [0, 1, 2].map(std::ptr::without_provenance_mut);
    for stream in [null, legacy, per_thread] {
        // SAFETY: a default stream always exists.
        let on_default = unsafe { device.on_raw_stream(stream) }?;
        let mut y = filled(&on_default, 0.0, [1, N])?;
        let mut add = || on_default.matmul(&x, &weight).accumulate().run_into(&mut y);
        for _ in 0..2 {
            add()?;
            std::thread::scope(|scope| scope.spawn(&mut add).join().unwrap())?;
        }
        // This read is through another handle, and the last write was on a thread that has ended.
        assert!(is_all(&device.dequantize(&y, Format::BF16)?, 4.0 * 1024.0)?);
    }
    Ok(())
}

#[test]
#[ignore = "needs CUDA"]
fn the_current_context_is_left_as_it_was() -> Outcome {
    let device = Device::new(BackendKind::Cuda)?;
    let x = filled(&device, 1.0, [4, 64])?;
    assert!(is_all(&device.matmul(&x, &x).run()?, 64.0)?);
    drop((x, device));
    let mut current = std::ptr::dangling_mut();
    // SAFETY: the function writes one handle.
    unsafe { sys::cuCtxGetCurrent(&mut current) }.result()?;
    assert!(current.is_null());
    Ok(())
}

#[test]
#[ignore = "needs CUDA"]
fn one_graph_runs_a_layer_of_experts_with_any_ids() -> Outcome {
    const TOKENS: usize = 3;
    let engine = Engine::start()?;
    let device = on_engine_stream(&engine)?;
    // With x all 1, each hidden value is 1, and each result of expert e is e + 1.
    let gate_up = device.upload(&vec![bf16::from_f32(1.0 / K as f32); 4 * 2 * N * K], [4, 2 * N, K])?;
    let down: Vec<bf16> = (0..4 * N * N).map(|at| bf16::from_f32((at / (N * N) + 1) as f32 / N as f32)).collect();
    let (gate_up, down) = (device.prepare(&gate_up).run()?, device.prepare(&device.upload(&down, [4, N, N])?).run()?);
    let (x, weights) =
        (filled(&device, 1.0, [TOKENS, K])?, device.upload(&[1.0_f32, 8.0].repeat(TOKENS), [TOKENS, 2])?);
    let (given, ids) = share(&engine, &device, Format::I64, [TOKENS, 2])?;
    let (output, mut y) = share(&engine, &device, Format::F32, [TOKENS, N])?;

    let layer = device.experts(&x, &gate_up, &down, Routing::ids(&ids).weights(&weights)).gate(Gate::new(Op::Reglu));
    let (graph, recorded) = engine.capture(|| layer.run_into(&mut y))?;
    recorded?;
    for routes in [[[0_i64, 1], [2, 3], [3, 0]], [[2, 2]; TOKENS], [[1, 0], [0, 1], [3, 1]]] {
        engine.write(given, &routes)?;
        // SAFETY: the device and the tensors are alive.
        unsafe { engine.replay(&graph) }?;
        let expected = routes.map(|[first, second]| [(first + 1 + 8 * (second + 1)) as f32; N]);
        assert_eq!(engine.read::<f32>(output)?, expected.concat());
    }
    Ok(())
}

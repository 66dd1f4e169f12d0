//! A stand-in for an engine that owns its CUDA context, stream and buffers. It knows nothing of tilemul.

use std::ptr::null_mut;

use cudarc::driver::{DriverError, sys};

type Result<T> = std::result::Result<T, DriverError>;

pub struct Engine {
    pub stream: sys::CUstream,
}

/// It lives as long as the process.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: u64,
    pub bytes: u64,
}

pub struct Graph(sys::CUgraphExec);

impl Engine {
    /// On the first GPU, in its primary context, as the CUDA runtime would be.
    pub fn start() -> Result<Self> {
        let (mut gpu, mut context, mut stream) = (0, null_mut(), null_mut());
        // SAFETY: each function writes one value, and is given what the one before it wrote.
        unsafe {
            sys::cuInit(0).result()?;
            sys::cuDeviceGet(&mut gpu, 0).result()?;
            sys::cuDevicePrimaryCtxRetain(&mut context, gpu).result()?;
            sys::cuCtxPushCurrent_v2(context).result()?;
            sys::cuStreamCreate(&mut stream, 1).result()?;
        }
        Ok(Self { stream })
    }

    pub fn allocate(&self, bytes: u64) -> Result<Buffer> {
        let mut address = 0;
        // SAFETY: the context is current.
        unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1) as usize) }.result()?;
        Ok(Buffer { address, bytes })
    }

    pub fn write<T: bytemuck::Pod>(&self, buffer: Buffer, values: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        assert!(bytes.len() as u64 <= buffer.bytes);
        // SAFETY: the bytes fit, and the driver has staged them by the time it returns.
        unsafe { sys::cuMemcpyHtoDAsync_v2(buffer.address, bytes.as_ptr().cast(), bytes.len(), self.stream) }.result()
    }

    pub fn read<T: bytemuck::Pod>(&self, buffer: Buffer) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); buffer.bytes as usize / size_of::<T>()];
        let bytes = size_of_val(&values[..]);
        // SAFETY: the vector has room, and the copy has ended when the stream has.
        unsafe {
            sys::cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), buffer.address, bytes, self.stream).result()?;
            sys::cuStreamSynchronize(self.stream).result()?;
        }
        Ok(values)
    }

    /// Captures in CUDA's strictest mode.
    pub fn capture<T>(&self, calls: impl FnOnce() -> T) -> Result<(Graph, T)> {
        let (mut graph, mut replay) = (null_mut(), null_mut());
        // SAFETY: the stream is live, and each function is given what the one before it wrote.
        unsafe {
            sys::cuStreamBeginCapture_v2(self.stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
                .result()?;
            let outcome = calls();
            sys::cuStreamEndCapture(self.stream, &mut graph).result()?;
            sys::cuGraphInstantiateWithFlags(&mut replay, graph, 0).result()?;
            Ok((Graph(replay), outcome))
        }
    }

    /// # Safety
    /// All that the graph uses is still allocated.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the caller vouches for the graph.
        unsafe { sys::cuGraphLaunch(graph.0, self.stream) }.result()
    }
}

//! An open device: its limits, and its failures as errors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::adapter::{describe, has_strict_floats};
use super::dispatch::PARAMS_BYTES;
use super::lifetime::Closer;
use super::pipeline::{bind_group_layout, buffer_entry};
use super::reuse::Bound;
use crate::backend::DeviceOptions;
use crate::cache::{Caches, lock};
use crate::error::error;
use crate::hardware::{Adapter, Architecture, Hardware};
use crate::{Error, Result};

/// Keeps every address within a binding far from overflowing 32 bits.
const LARGEST_BUFFER: u64 = 1 << 30;

pub(super) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub adapter: Adapter,
    /// Trusted shaders are compiled with wgpu's own bounds checks too.
    pub is_checked: bool,
    /// Shaders guard against fast math and sums rounded toward zero. Tier 1 always does.
    pub has_fast_math: bool,
    /// Shaders keep subnormal f16 values away from the adapter, until a probe has shown that it keeps them.
    pub flushes_halves: AtomicBool,
    pub hardware: Hardware,
    pub buffer_bytes: u64,
    pub binding_bytes: u64,
    pub binding_alignment: u64,
    pub params_layout: wgpu::BindGroupLayout,
    pub bound: Arc<Bound>,
    pub pipelines: Caches,
    /// When its clocks were last known to be high. A browser has no `Instant`.
    pub last_awake: Mutex<Option<Instant>>,
    /// What the last small read came through, for the next one.
    pub spare_staging: Mutex<Option<wgpu::Buffer>>,
    /// The first failure that no call was there to return. Work was lost with it, so every later read fails.
    failure: Arc<OnceLock<Error>>,
    /// Dropped last.
    pub closer: Arc<Closer>,
}

impl Gpu {
    pub fn new(
        source: &wgpu::Adapter,
        closer: Closer,
        (device, queue): (wgpu::Device, wgpu::Queue),
        options: &DeviceOptions,
    ) -> Result<Self> {
        let (adapter, limits) = describe(source, &device, options)?;
        let name = Some(source.get_info().name).filter(|name| !name.is_empty()).unwrap_or("WebGPU adapter".into());
        let hardware = options.described(Hardware { name, architecture: Architecture::WebGpu(adapter.clone()) })?;
        let adapter = if let Architecture::WebGpu(other) = &hardware.architecture { other.clone() } else { adapter };
        let buffer_bytes = limits.max_buffer_size.min(LARGEST_BUFFER) & !0xFF;
        let params = buffer_entry(0, wgpu::BufferBindingType::Uniform, PARAMS_BYTES);
        let has_fast_math =
            !has_strict_floats(&source.get_info()) || options.tier == Some(1) || options.acts_as.is_some();
        Ok(Self {
            buffer_bytes,
            binding_bytes: limits.max_storage_buffer_binding_size.min(buffer_bytes) & !0xFF,
            binding_alignment: limits.min_storage_buffer_offset_alignment.max(16).into(),
            params_layout: bind_group_layout(&device, &[params]),
            bound: Arc::new(Bound::new()),
            pipelines: Caches::default(),
            last_awake: Mutex::new((!cfg!(target_family = "wasm")).then(Instant::now)),
            queue,
            device,
            hardware,
            adapter,
            is_checked: options.bounds_checks || options.tier == Some(1),
            has_fast_math,
            flushes_halves: has_fast_math.into(),
            spare_staging: Mutex::default(),
            failure: Arc::default(),
            closer: Arc::new(closer),
        })
    }

    /// Takes over the device's callbacks. In a browser, it adds to them.
    pub fn listen_for_failures(&self) {
        let (on_error, on_loss) = (self.failure.clone(), self.failure.clone());
        self.device.on_uncaptured_error(Arc::new(move |cause| _ = on_error.set(translate(&cause))));
        self.device
            .set_device_lost_callback(move |_, cause| _ = on_loss.set(error!(DeviceLost, "the GPU was lost: {cause}")));
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Fails every later read.
    pub fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }

    /// Submits what `encode` records. If that fails work is lost, so every later call fails too.
    pub fn submit(&self, encode: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<Option<wgpu::SubmissionIndex>> {
        self.submit_encoded(self.encode(encode)?)
    }

    /// The first half of [`Self::submit`].
    pub fn encode(&self, encode: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<wgpu::CommandBuffer> {
        self.vital(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encode(&mut encoder);
            encoder.finish()
        })
    }

    /// The second half.
    pub fn submit_encoded(&self, commands: wgpu::CommandBuffer) -> Result<Option<wgpu::SubmissionIndex>> {
        let index = self.vital(|| self.queue.submit([commands]))?;
        // A browser never gives an index.
        if index.is_none() && !cfg!(target_family = "wasm") {
            return Err(self.lose());
        }
        self.check().map(|()| index)
    }

    fn vital<T>(&self, call: impl FnOnce() -> T) -> Result<T> {
        self.guarded(|| self.scoped(call))?.map_err(|error| self.fail(error))
    }

    /// Runs `make`, and returns its failure, which then leaves the device usable.
    pub fn scoped<T>(&self, make: impl FnOnce() -> T) -> Result<T> {
        // A browser reports only later, so there the next read fails instead.
        if cfg!(target_family = "wasm") {
            return Ok(make());
        }
        self.watch(make).map_err(|error| {
            // A lost device's buffers all look destroyed, but it no longer objects to a buffer that has no use.
            let usage = wgpu::BufferUsages::empty();
            let useless = wgpu::BufferDescriptor { label: None, size: 0, usage, mapped_at_creation: false };
            if self.watch(|| self.device.create_buffer(&useless)).is_ok() { self.lose() } else { error }
        })
    }

    fn watch<T>(&self, make: impl FnOnce() -> T) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| self.device.push_error_scope(filter));
        let mut outcome = Ok(make());
        for scope in scopes.into_iter().rev() {
            if let Poll::Ready(Some(cause)) = pin!(scope.pop()).poll(&mut Context::from_waker(Waker::noop())) {
                outcome = outcome.and(Err(translate(&cause)));
            }
        }
        outcome
    }

    fn lose(&self) -> Error {
        self.fail(error!(DeviceLost, "the GPU was lost"))
    }

    /// Runs a call that wgpu answers with a panic if the device has failed.
    fn guarded<T>(&self, call: impl FnOnce() -> T) -> Result<T> {
        catch_unwind(AssertUnwindSafe(call)).map_err(|_| self.lose())
    }

    /// Blocks until one submission is done, or all of them. A browser can't, and returns at once.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        if cfg!(target_family = "wasm") {
            return self.check();
        }
        let outcome = self.guarded(|| self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None }))?;
        outcome.map_err(|cause| self.fail(error!(DeviceLost, "waiting for the GPU failed: {cause}")))?;
        self.check()
    }

    /// Waits for the value that wgpu gives to a callback once submitted work is done.
    pub async fn completion<T: Send + 'static>(&self, register: impl FnOnce(Box<dyn FnOnce(T) + Send>)) -> Result<T> {
        let mailbox = Arc::new(Mutex::new((None, Waker::noop().clone())));
        let sender = mailbox.clone();
        register(Box::new(move |value| {
            let (_, waker) = std::mem::replace(&mut *lock(&sender), (Some(value), Waker::noop().clone()));
            waker.wake();
        }));
        self.wait(None)?;
        let received = std::future::poll_fn(|context| {
            let (value, waker) = &mut *lock(&mailbox);
            waker.clone_from(context.waker());
            value.take().map_or(Poll::Pending, Poll::Ready)
        });
        let value = received.await;
        self.check().map(|()| value)
    }

    pub fn buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.scoped(|| self.device.create_buffer(&descriptor))
    }
}

fn translate(cause: &wgpu::Error) -> Error {
    match cause {
        wgpu::Error::OutOfMemory { .. } => error!(OutOfMemory, "the GPU is out of memory"),
        _ => error!(Internal, "WebGPU reported: {cause}"),
    }
}

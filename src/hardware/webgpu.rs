//! WebGPU adapters as data.

use super::Instruction;

/// WebGPU tells neither a device's size nor its speed, so these stand in for both in an unknown family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Discrete,
    /// Also an adapter that does not say, as in a browser any but NVIDIA's.
    Integrated,
    Software,
}

impl Class {
    /// The most multiply-adds in one dispatch: well under the two seconds that a watchdog allows, on a slow device.
    pub const fn longest_work(self) -> u64 {
        match self {
            Self::Discrete => 1 << 39,
            Self::Integrated | Self::Software => 1 << 35,
        }
    }

    /// The bytes that a slow device moves in about a fifth of a second.
    #[cfg(feature = "webgpu")]
    pub const fn longest_traffic(self) -> u64 {
        match self {
            Self::Discrete => 16 << 30,
            Self::Integrated | Self::Software => 2 << 30,
        }
    }

    /// The most K in one dispatch. Older lavapipe silently ends an invocation's loops after 65,535 iterations.
    pub const fn longest_k(self) -> u64 {
        match self {
            Self::Discrete | Self::Integrated => 1 << 20,
            Self::Software => 1 << 13,
        }
    }
}

/// What is known of the cores of a family of GPUs. Registers are of 32 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cores {
    /// How many the planner tries to keep busy. Guessing high costs less than guessing low.
    pub count: u32,
    pub registers: u32,
    /// An invocation that needs more than this spills.
    pub most_registers: u32,
    /// The sums that an invocation has room for beside its operands, without matrices.
    pub most_sums: u32,
    /// A workgroup takes whole subgroups of this size.
    pub lanes: u32,
}

impl Cores {
    /// From the M1 on. They have no instruction for a packed dot product.
    pub const APPLE: Self = Self { count: 20, registers: 53_248, most_registers: 128, most_sums: 64, lanes: 32 };
    /// The compiler narrows a subgroup from 32 to 8, or on Xe2 to 16, to give an invocation more registers.
    pub const INTEL_ARC: Self = Self { count: 32, registers: 131_072, most_registers: 128, most_sums: 32, lanes: 16 };
    pub const INTEL_INTEGRATED: Self = Self { count: 8, ..Self::INTEL_ARC };
    pub const ADRENO: Self = Self { count: 6, registers: 49_152, most_registers: 128, most_sums: 32, lanes: 128 };
    pub const MALI: Self = Self { count: 12, registers: 32_768, most_registers: 64, most_sums: 16, lanes: 16 };

    /// For a GPU of any other family.
    pub const fn guessed(class: Class) -> Self {
        let count = match class {
            Class::Discrete => 128,
            Class::Integrated => 16,
            Class::Software => 2,
        };
        Self { count, registers: 65_536, most_registers: 255, most_sums: 64, lanes: 1 }
    }

    /// From a PCI vendor, or where the API tells none, from the start of the adapter's name.
    #[cfg(any(test, feature = "webgpu"))]
    pub fn recognised(vendor: u32, name: &str, class: Class) -> Self {
        let is = |id: u32, start: &str| vendor == id || (vendor == 0 && name.to_lowercase().starts_with(start));
        match class {
            Class::Software => Self::guessed(class),
            _ if is(0x106B, "apple") => Self::APPLE,
            Class::Discrete if is(0x8086, "intel") => Self::INTEL_ARC,
            _ if is(0x8086, "intel") => Self::INTEL_INTEGRATED,
            // Qualcomm's Windows driver gives the letters QCOM.
            _ if is(0x5143, "adreno") || is(0x4D4F_4351, "qualcomm") => Self::ADRENO,
            _ if is(0x13B5, "mali") => Self::MALI,
            _ => Self::guessed(class),
        }
    }
}

/// Cooperative matrices that multiply f16 into f32.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrices {
    /// 8 or 16.
    pub size: u32,
    /// The widest that a subgroup may be.
    pub lanes: u32,
    /// A matrix can be loaded from an array of vectors, not just from one of scalars.
    pub load_from_vectors: bool,
}

impl Matrices {
    pub fn instruction(self) -> Instruction {
        if self.size == 8 { Instruction::Cooperative8 } else { Instruction::Cooperative16 }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Adapter {
    pub class: Class,
    pub cores: Cores,
    pub workgroup_bytes: u32,
    pub workgroup_threads: u32,
    /// The planes that one shader may have.
    pub bindings: usize,
    pub has_subgroups: bool,
    pub has_packed_dot: bool,
    pub matrices: Option<Matrices>,
}

impl Adapter {
    /// Core WGSL within the default limits, as any browser has it.
    pub const BASELINE: Self = Self {
        class: Class::Integrated,
        cores: Cores::guessed(Class::Integrated),
        workgroup_bytes: 16 << 10,
        workgroup_threads: 256,
        bindings: 8,
        has_subgroups: false,
        has_packed_dot: false,
        matrices: None,
    };

    /// What most GPUs offer through their own API.
    const NATIVE: Self = Self {
        workgroup_bytes: 32 << 10,
        workgroup_threads: 1024,
        has_subgroups: true,
        has_packed_dot: true,
        ..Self::BASELINE
    };

    pub const APPLE_M: Self = Self {
        cores: Cores::APPLE,
        has_packed_dot: false,
        matrices: Some(Matrices { size: 8, lanes: 32, load_from_vectors: false }),
        ..Self::NATIVE
    };
    /// Its matrices are 8x8x16 or 8x16x16, and wgpu has only square ones.
    pub const INTEL_ARC: Self = Self { class: Class::Discrete, cores: Cores::INTEL_ARC, ..Self::NATIVE };
    pub const ADRENO: Self = Self { cores: Cores::ADRENO, ..Self::NATIVE };
    pub const MALI: Self = Self { cores: Cores::MALI, workgroup_threads: 512, ..Self::NATIVE };

    pub fn matrix_instructions(&self) -> Vec<String> {
        let cooperative = self.matrices.map(|Matrices { size, .. }| format!("coop_mat{size}x{size}<f16>"));
        cooperative.into_iter().chain(self.has_packed_dot.then(|| "dot4I8Packed".into())).collect()
    }

    pub fn lanes(&self) -> u32 {
        self.matrices.map_or(1, |matrices| matrices.lanes)
    }
}

#[test]
fn a_family_is_recognised_by_its_vendor_or_else_its_name() {
    use Class::*;
    for (vendor, name, class, cores) in [
        (0, "Apple M3 Max", Integrated, Cores::APPLE),
        (0x8086, "Intel(R) Arc(TM) A770 Graphics", Discrete, Cores::INTEL_ARC),
        (0, "Intel(R) Iris(TM) Plus Graphics", Integrated, Cores::INTEL_INTEGRATED),
        (0x5143, "Turnip Adreno (TM) 740", Integrated, Cores::ADRENO),
        (0x4D4F_4351, "Qualcomm(R) Adreno(TM) X1-85 GPU", Integrated, Cores::ADRENO),
        (0x13B5, "Immortalis-G720", Integrated, Cores::MALI),
        (0x10DE, "NVIDIA H200", Discrete, Cores::guessed(Discrete)),
        (0, "", Integrated, Cores::guessed(Integrated)),
    ] {
        assert_eq!(Cores::recognised(vendor, name, class), cores, "{name}");
    }
}

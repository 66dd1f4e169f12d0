//! `tilemul devices`.

use serde::Serialize;
use tilemul::{BackendKind, Device};

use crate::output::{self, Table, say};
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    backend: &'static str,
    available: bool,
    /// The other commands use it.
    default: bool,
    device: Option<String>,
    /// Every device of the backend, by index.
    devices: Vec<String>,
    matrix_instructions: Vec<String>,
    /// Why it is unavailable, or was passed over.
    reason: Option<String>,
}

impl Entry {
    fn new(backend: BackendKind, chosen: &Device, global: &Global) -> Self {
        let default = backend == chosen.backend();
        let device = if default { Ok(chosen.clone()) } else { global.open(Some(backend)) };
        let passed_over = chosen.passed_over().find(|(kind, _)| *kind == backend).map(|(_, reason)| reason);
        let hardware = device.as_ref().ok().map(Device::hardware);
        Self {
            backend: backend.name(),
            available: device.is_ok(),
            default,
            device: hardware.map(|hardware| hardware.name().into()),
            devices: backend.devices().unwrap_or_default(),
            matrix_instructions: hardware.map(|hardware| hardware.matrix_instructions()).unwrap_or_default(),
            reason: passed_over.or(device.as_ref().err()).map(ToString::to_string),
        }
    }
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let chosen = global.device()?;
    let entries: Vec<Entry> = global.backends().iter().map(|&backend| Entry::new(backend, &chosen, global)).collect();
    if args.json {
        return output::json(&entries);
    }
    let mut table = Table::new(["backend", "status", "device", "matrix instructions"]);
    for Entry { backend, available, default, device, matrix_instructions, .. } in &entries {
        let status = match (default, available) {
            (true, _) => "in use",
            (_, true) => "available",
            _ => "unavailable",
        };
        let instructions = if matrix_instructions.is_empty() { "-".into() } else { matrix_instructions.join(", ") };
        table.row([backend, status, device.as_deref().unwrap_or("-"), &instructions]);
    }
    say!("{table}")?;
    for Entry { backend, devices, reason, .. } in &entries {
        if devices.len() > 1 {
            say!("\n{backend} has {} devices:", devices.len())?;
            devices
                .iter()
                .enumerate()
                .try_for_each(|(index, name)| say!("  --backend {backend} --index {index}  {name}"))?;
        }
        if let Some(reason) = reason {
            say!("\n{backend}: {reason}")?;
        }
    }
    Ok(())
}

use tilemul::{BackendKind, Device, ErrorKind};

/// A new device of each backend that this machine has. One that `TILEMUL_REQUIRE` names must be there.
pub fn devices() -> Vec<Device> {
    let required = std::env::var("TILEMUL_REQUIRE").unwrap_or_default();
    let open = |&backend: &BackendKind| match Device::new(backend) {
        Err(error) if error.kind() == ErrorKind::Unavailable && !required.contains(backend.name()) => None,
        device => Some(device.unwrap()),
    };
    BackendKind::ALL.iter().filter_map(open).collect()
}

//! NVIDIA GPUs, through the driver's own library, which is loaded only if it is there.

use std::{env, sync::mpsc, thread, time::Duration};

use nvml_wrapper::{Nvml, error::NvmlError};
use sord_profiles::{Bytes, Gpu};

/// Without persistence mode, the driver takes a second or two to wake a large machine.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) fn visible() -> Vec<Gpu> {
    let gpus = within(PATIENCE, || {
        probe().inspect_err(|error| tracing::debug!(%error, "no GPUs")).unwrap_or_default()
    });
    match env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => select(&gpus, &list),
        Err(_) => gpus,
    }
}

fn probe() -> Result<Vec<Gpu>, NvmlError> {
    let nvml = Nvml::init()?;
    let gpu = |index| {
        let device = nvml.device_by_index(index)?;
        let (uuid, model, memory) =
            (device.uuid()?, device.name()?, Bytes(device.memory_info()?.total));
        Ok(Gpu { minor: device.minor_number()?, uuid, model, memory })
    };
    (0..nvml.device_count()?).map(gpu).collect()
}

/// A driver that hangs costs one thread, and the node goes on without its GPUs.
fn within(patience: Duration, probe: impl FnOnce() -> Vec<Gpu> + Send + 'static) -> Vec<Gpu> {
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::spawn(move || sender.send(probe()));
    receiver.recv_timeout(patience).unwrap_or_else(|_| {
        tracing::warn!("the GPU driver does not answer, so no GPU is offered");
        Vec::new()
    })
}

/// Reads the list as CUDA does: indices or starts of UUIDs, up to the first that names no GPU.
fn select(gpus: &[Gpu], list: &str) -> Vec<Gpu> {
    let named = |name: &str| match name.parse::<usize>() {
        Ok(index) => gpus.get(index),
        Err(_) => gpus.iter().find(|gpu| name.starts_with("GPU-") && gpu.uuid.starts_with(name)),
    };
    let chosen: Vec<&Gpu> = list.split(',').map(str::trim).map_while(named).collect();
    gpus.iter().filter(|gpu| chosen.contains(gpu)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn four() -> Vec<Gpu> {
        let gpu = |minor| Gpu {
            minor,
            uuid: format!("GPU-{minor}abc"),
            model: "A100".into(),
            memory: Bytes::gib(40),
        };
        (0..4).map(gpu).collect()
    }

    #[test]
    fn only_visible_gpus_are_offered_under_their_real_ids() {
        let minors = |list| select(&four(), list).iter().map(|gpu| gpu.minor).collect::<Vec<_>>();
        assert_eq!(minors("2,3"), [2, 3]);
        assert_eq!(minors("GPU-1a"), [1]);
        assert_eq!(minors("0,0,-1,2"), [0]);
        assert!(minors("").is_empty());
    }

    #[test]
    fn a_hung_driver_offers_nothing() {
        let (_never, blocked) = mpsc::sync_channel::<Vec<Gpu>>(0);
        let hang = move || blocked.recv().unwrap_or_default();
        assert!(within(Duration::from_millis(10), hang).is_empty());
        assert_eq!(within(PATIENCE, four), four());
    }
}

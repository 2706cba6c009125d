//! NVIDIA GPUs, through the driver's own library, which is loaded only if it is there.

use std::{cell::LazyCell, env, sync::mpsc, thread, time::Duration};

use nvml_wrapper::{Nvml, enum_wrappers::device::TemperatureSensor, error::NvmlError};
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

/// How one GPU is doing. A card reports only some of these.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GpuReading {
    pub(crate) minor: u32,
    pub(crate) busy: Option<f64>,
    /// In use, and in all.
    pub(crate) memory: Option<(f64, f64)>,
    pub(crate) celsius: Option<f64>,
    pub(crate) watts: Option<f64>,
}

/// Reads the GPUs on one thread, so that a driver which hangs holds up no scrape and piles up nothing.
#[derive(Debug)]
pub(crate) struct Gauges(mpsc::SyncSender<mpsc::SyncSender<Vec<GpuReading>>>);

impl Gauges {
    pub(crate) fn of(gpus: &[Gpu]) -> Self {
        let (sender, requests) = mpsc::sync_channel::<mpsc::SyncSender<_>>(1);
        let gpus = gpus.to_vec();
        thread::spawn(move || {
            let nvml = LazyCell::new(Nvml::init);
            for reply in requests {
                let readings = gpus.iter().filter_map(|gpu| reading(nvml.as_ref().ok()?, gpu));
                let _ = reply.send(readings.collect());
            }
        });
        Self(sender)
    }

    pub(crate) fn read(&self) -> Vec<GpuReading> {
        let (reply, readings) = mpsc::sync_channel(1);
        let _ = self.0.try_send(reply);
        readings.recv_timeout(Duration::from_secs(1)).unwrap_or_default()
    }
}

fn reading(nvml: &Nvml, gpu: &Gpu) -> Option<GpuReading> {
    let device = nvml.device_by_uuid(&*gpu.uuid).ok()?;
    Some(GpuReading {
        minor: gpu.minor,
        busy: device.utilization_rates().ok().map(|percent| f64::from(percent.gpu) / 100.0),
        memory: device.memory_info().ok().map(|memory| (memory.used as f64, memory.total as f64)),
        celsius: device.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
        watts: device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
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

//! The machine's own figures, for Prometheus. The number of series does not grow with the number of
//! processors, and is bounded in disks and interfaces.

use std::path::PathBuf;

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use sord_profiles::Gpu;

use crate::{
    Disk, Root, clock,
    gpu::{Gauges, GpuReading},
    root::field,
};

const MOST_DEVICES: usize = 16;
/// Disks and interfaces that come and go with containers and images.
const TRANSIENT: [&str; 10] =
    ["loop", "ram", "zram", "sr", "veth", "cali", "tap", "vnet", "lxc", "br-"];

#[derive(Debug)]
pub struct HostMetrics {
    root: Root,
    /// A folder on the file system that holds jobs' files.
    disk: PathBuf,
    gpus: Option<Gauges>,
}

/// Metrics that are read afresh for each scrape. A name that ends in `_total` is a counter's.
#[derive(Debug, Default)]
pub struct Families(pub Vec<MetricFamily>);

impl Families {
    pub fn add(&mut self, name: &str, help: &str, value: f64) {
        self.push(name, help, [(Vec::new(), value)]);
    }

    pub fn add_each<L: ToString>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (L, f64)>,
    ) {
        let labelled = series.into_iter().map(|(text, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(label.into());
            pair.set_value(text.to_string());
            (vec![pair], value)
        });
        self.push(name, help, labelled);
    }

    fn push(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Vec<LabelPair>, f64)>,
    ) {
        let is_counter = name.ends_with("_total");
        let metric = |(labels, value)| {
            let mut metric = Metric::from_label(labels);
            if is_counter {
                let mut counter = Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            metric
        };
        let mut family = MetricFamily::default();
        family.set_name(format!("sord_{name}"));
        family.set_help(help.into());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(series.into_iter().map(metric).collect());
        self.0.extend((!family.get_metric().is_empty()).then_some(family));
    }
}

impl HostMetrics {
    pub fn new(root: Root, disk: PathBuf, gpus: &[Gpu]) -> Self {
        Self { root, disk, gpus: (!gpus.is_empty()).then(|| Gauges::of(gpus)) }
    }

    /// What the machine does not report is left out.
    pub fn read(&self) -> Families {
        let mut all = Families::default();
        self.processors(&mut all);
        self.memory(&mut all);
        self.disks(&mut all);
        self.network(&mut all);
        self.pressure(&mut all);
        self.gpus(&mut all);
        all.add(
            "agent_cpu_seconds_total",
            "Processor time that the agent has used.",
            clock::own_cpu().as_secs_f64(),
        );
        let resident = field(&self.root.read("/proc/self/status"), "VmRSS:").unwrap_or(0);
        all.add("agent_resident_memory_bytes", "The agent's own memory.", resident as f64 * 1024.0);
        all
    }

    fn processors(&self, all: &mut Families) {
        const MODES: [&str; 8] =
            ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"];
        let (stat, tick) =
            (self.root.read("/proc/stat"), rustix::param::clock_ticks_per_second() as f64);
        let seconds = numbers(stat.lines().next().unwrap_or_default()).map(|ticks| ticks / tick);
        all.add_each(
            "host_cpu_seconds_total",
            "Time of all processors, by mode.",
            "mode",
            MODES.into_iter().zip(seconds),
        );
        let processors = stat.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
        all.add("host_cpus", "Processors that are online.", processors as f64);
        let load = self.root.read("/proc/loadavg");
        all.add_each(
            "host_load",
            "The load average.",
            "over",
            ["1m", "5m", "15m"].into_iter().zip(numbers(&load)),
        );
    }

    fn memory(&self, all: &mut Families) {
        let meminfo = self.root.read("/proc/meminfo");
        for (name, key, help) in [
            ("host_memory_bytes", "MemTotal:", "Physical memory."),
            (
                "host_memory_available_bytes",
                "MemAvailable:",
                "Memory that could be used without swapping.",
            ),
            ("host_swap_bytes", "SwapTotal:", "Swap space."),
            ("host_swap_free_bytes", "SwapFree:", "Swap space that is not in use."),
        ] {
            field(&meminfo, key)
                .inspect(|kibibytes| all.add(name, help, *kibibytes as f64 * 1024.0));
        }
    }

    fn disks(&self, all: &mut Families) {
        const SECTOR: f64 = 512.0;
        let Disk { total, free } = Disk::of(&self.disk);
        all.add(
            "host_filesystem_size_bytes",
            "The size of the state folder's file system.",
            total.0 as f64,
        );
        all.add("host_filesystem_available_bytes", "What is free of it.", free.0 as f64);
        let stats = self.root.read("/proc/diskstats");
        let named = stats.lines().filter_map(|line| Some((line.split_whitespace().nth(2)?, line)));
        // A partition would count its disk's traffic a second time.
        let whole = named.filter(|(name, _)| {
            is_lasting(name) && self.root.join("/sys/block").join(name).exists()
        });
        per_device(
            all,
            whole,
            &[
                ("host_disk_read_bytes_total", "Bytes read from a disk.", 4, SECTOR),
                ("host_disk_written_bytes_total", "Bytes written to a disk.", 8, SECTOR),
                ("host_disk_busy_seconds_total", "Time for which a disk had work.", 11, 0.001),
            ],
        );
    }

    fn network(&self, all: &mut Families) {
        let stats = self.root.read("/proc/self/net/dev");
        let named = stats.lines().filter_map(|line| line.trim_start().split_once(':'));
        per_device(
            all,
            named.filter(|(name, _)| is_lasting(name)),
            &[
                ("host_network_received_bytes_total", "Bytes received on an interface.", 0, 1.0),
                ("host_network_receive_errors_total", "Errors in receiving.", 2, 1.0),
                ("host_network_sent_bytes_total", "Bytes sent on an interface.", 8, 1.0),
                ("host_network_send_errors_total", "Errors in sending.", 10, 1.0),
            ],
        );
    }

    fn pressure(&self, all: &mut Families) {
        let files = ["cpu", "io", "memory"]
            .map(|resource| (resource, self.root.read(format!("/proc/pressure/{resource}"))));
        for (name, line, help) in [
            (
                "host_pressure_waiting_seconds_total",
                "some",
                "Time in which some task waited for a resource.",
            ),
            ("host_pressure_stalled_seconds_total", "full", "Time in which all tasks did."),
        ] {
            let series = files.iter().filter_map(|(resource, text)| {
                let (_, micros) =
                    text.lines().find(|found| found.starts_with(line))?.rsplit_once("total=")?;
                Some((resource, micros.parse::<f64>().ok()? / 1e6))
            });
            all.add_each(name, help, "resource", series);
        }
    }

    fn gpus(&self, all: &mut Families) {
        let readings = self.gpus.as_ref().map(Gauges::read).unwrap_or_default();
        let mut add = |name, help, pick: fn(&GpuReading) -> Option<f64>| {
            all.add_each(
                name,
                help,
                "gpu",
                readings.iter().filter_map(|gpu| Some((gpu.minor, pick(gpu)?))),
            );
        };
        add(
            "host_gpu_utilisation_ratio",
            "The part of the time for which a GPU computes.",
            |gpu| gpu.busy,
        );
        add("host_gpu_memory_bytes", "A GPU's memory.", |gpu| Some(gpu.memory?.1));
        add("host_gpu_memory_used_bytes", "What is in use of it.", |gpu| Some(gpu.memory?.0));
        add("host_gpu_temperature_celsius", "A GPU's temperature.", |gpu| gpu.celsius);
        add("host_gpu_power_watts", "What a GPU draws.", |gpu| gpu.watts);
    }
}

/// Each of `columns` is a name, its help, which of a line's numbers it is, and that number's unit.
fn per_device<'a>(
    all: &mut Families,
    lines: impl Iterator<Item = (&'a str, &'a str)>,
    columns: &[(&str, &str, usize, f64)],
) {
    let devices: Vec<(&str, Vec<f64>)> =
        lines.take(MOST_DEVICES).map(|(name, line)| (name, numbers(line).collect())).collect();
    for (name, help, column, unit) in columns {
        let series = devices
            .iter()
            .filter_map(|(device, numbers)| Some((device, numbers.get(*column)? * unit)));
        all.add_each(name, help, "device", series);
    }
}

fn is_lasting(device: &str) -> bool {
    !TRANSIENT.iter().any(|prefix| device.starts_with(prefix))
}

fn numbers(line: &str) -> impl Iterator<Item = f64> {
    line.split_whitespace().filter_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::*;

    #[test]
    fn the_kernels_figures_become_a_bounded_number_of_series() {
        let interfaces: String =
            (0..100).map(|n| format!("veth{n}: 1\n eth{n}:5 0 6 0 0 0 0 0 7 0 8\n")).collect();
        let (root, folder) = Root::with(&[
            ("/proc/stat", "cpu  100 0 50 9000 0 0 0 25 0 0\ncpu0 1\ncpu1 1\nintr 5\n"),
            ("/proc/meminfo", "MemTotal: 2048 kB\nMemAvailable: 1024 kB\n"),
            (
                "/proc/diskstats",
                " 8 0 sda 1 0 4 0 1 0 8 0 0 1500 0\n 8 1 sda1 1 0 4 0 1 0 8 0 0 1500 0\n",
            ),
            ("/sys/block/sda/size", ""),
            ("/proc/self/net/dev", &interfaces),
            ("/proc/pressure/io", "some avg10=0.00 total=2500000\nfull avg10=0.00 total=500000\n"),
        ]);
        let families = HostMetrics::new(root, folder.path().into(), &[]).read();
        let text = TextEncoder::new().encode_to_string(&families.0).unwrap();
        for line in [
            r#"cpu_seconds_total{mode="steal"} 0.25"#,
            "cpus 2",
            "memory_available_bytes 1048576",
            r#"disk_read_bytes_total{device="sda"} 2048"#,
            r#"disk_written_bytes_total{device="sda"} 4096"#,
            r#"disk_busy_seconds_total{device="sda"} 1.5"#,
            r#"network_sent_bytes_total{device="eth0"} 7"#,
            r#"pressure_stalled_seconds_total{resource="io"} 0.5"#,
        ] {
            assert!(text.contains(&format!("\nsord_host_{line}\n")), "{line} is not in {text}");
        }
        assert_eq!(text.matches("network_sent_bytes_total{").count(), MOST_DEVICES);
        assert!(!text.contains("sda1") && !text.contains("veth") && !text.contains("swap_"));
    }
}

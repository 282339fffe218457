//! The TPUs on offer, which are the same in every zone.

use serde_json::Value;

struct Generation {
    /// The start of an accelerator type, such as `v5litepod` in `v5litepod-16`.
    prefix: &'static str,
    /// The name in `acceleratorConfig.type`.
    config_name: &'static str,
    unit: SizeUnit,
}

/// What the number in an accelerator type counts.
#[derive(Clone, Copy)]
enum SizeUnit {
    Cores,
    Chips,
}

const GENERATIONS: [Generation; 6] = [
    Generation { prefix: "v2", config_name: "V2", unit: SizeUnit::Cores },
    Generation { prefix: "v3", config_name: "V3", unit: SizeUnit::Cores },
    Generation { prefix: "v4", config_name: "V4", unit: SizeUnit::Cores },
    Generation { prefix: "v5p", config_name: "V5P", unit: SizeUnit::Cores },
    Generation { prefix: "v5litepod", config_name: "V5LITE_POD", unit: SizeUnit::Chips },
    Generation { prefix: "v6e", config_name: "V6E", unit: SizeUnit::Chips },
];
const MOST_CHIPS: u64 = 8192;

/// Any other runtime works too: Google's list is known to leave some out.
pub const RUNTIMES: [&str; 4] = ["tpu-ubuntu2204-base", "v2-alpha-tpuv5", "v2-alpha-tpuv5-lite", "v2-alpha-tpuv6e"];

#[derive(Clone, Debug)]
pub struct Slice {
    pub name: String,
    pub family: &'static str,
    pub chips: u64,
    pub workers: u64,
}

impl Slice {
    pub fn of(node: &Value) -> Option<Self> {
        if let Some(name) = node["acceleratorType"].as_str() {
            return Self::named(name);
        }
        let config = &node["acceleratorConfig"];
        let generation = GENERATIONS.iter().find(|generation| config["type"] == generation.config_name)?;
        let mut size: u64 = match generation.unit {
            SizeUnit::Cores => 2,
            SizeUnit::Chips => 1,
        };
        for side in config["topology"].as_str()?.split('x') {
            size = size.checked_mul(side.parse().ok()?)?;
        }
        Self::named(&format!("{}-{size}", generation.prefix))
    }

    fn named(name: &str) -> Option<Self> {
        let (prefix, size) = name.split_once('-')?;
        let generation = GENERATIONS.iter().find(|generation| generation.prefix == prefix)?;
        let (chips, workers) = match (generation.unit, size.parse::<u64>().ok()?) {
            (SizeUnit::Cores, cores) if cores > 0 && cores % 8 == 0 => (cores / 2, cores / 8),
            (SizeUnit::Chips, chips @ (1 | 4 | 8)) => (chips, 1),
            (SizeUnit::Chips, chips @ (16 | 32 | 64 | 128 | 256)) => (chips, chips / 4),
            _ => return None,
        };
        (chips <= MOST_CHIPS).then(|| Self { name: name.into(), family: generation.prefix, chips, workers })
    }
}

pub fn accelerator_types() -> Vec<String> {
    let mut types = Vec::new();
    for generation in &GENERATIONS {
        for power in 0..=8 {
            if let Some(slice) = Slice::named(&format!("{}-{}", generation.prefix, 1 << power)) {
                types.push(slice.name);
            }
        }
    }
    types
}

//! The image factory: schematics, disk images and installers.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::World;
use crate::cluster::talos::{Object, parse_yaml};
use crate::machine::Arch;

pub const FACTORY: &str = "factory.talos.dev";
/// The schematic with no customisation, which the factory always knows.
const VANILLA: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
const DISK: &str = "#!khost-sim talos ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub version: String,
    pub schematic: String,
}

impl Image {
    fn offered(world: &World, version: &str, schematic: &str) -> Option<Self> {
        let numbers: Vec<&str> = version.strip_prefix("v1.")?.split('.').collect();
        let is_release = numbers.len() == 2 && numbers.iter().all(|it| it.parse::<u32>().is_ok());
        let is_known = schematic == VANILLA || world.talos.schematics.contains(schematic);
        (is_release && is_known).then(|| Self { version: version.into(), schematic: schematic.into() })
    }

    /// What an installer's reference would install, if it can be pulled.
    pub fn of_installer(world: &World, reference: &str) -> Option<Self> {
        let (repository, version) = reference.rsplit_once(':')?;
        match repository.split('/').collect::<Vec<_>>()[..] {
            [FACTORY, "installer" | "hcloud-installer", schematic] => {
                Self::offered(world, version, schematic)
            }
            ["ghcr.io", "siderolabs", "installer"] => Self::offered(world, version, VANILLA),
            _ => None,
        }
    }

    /// What a disk holds, and the architecture that it boots on.
    pub fn on_disk(content: &str) -> Option<(Self, &str)> {
        let [version, schematic, arch] =
            content.strip_prefix(DISK)?.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some((Self { version: version.into(), schematic: schematic.into() }, arch))
    }

    pub fn minor(&self) -> u32 {
        self.version.split('.').nth(1).and_then(|it| it.parse().ok()).unwrap_or_default()
    }
}

/// The compressed disk image at this path.
pub fn download(world: &World, path: &str) -> Option<String> {
    let ["", "image", schematic, version, file] = path.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    let image = Image::offered(world, version, schematic)?;
    let arch = [Arch::X86, Arch::Arm]
        .map(Arch::name)
        .into_iter()
        .find(|it| file == format!("hcloud-{it}.raw.xz"))?;
    Some(format!("{}{DISK}{} {} {arch}\n", crate::machine::XZ_MAGIC, image.version, image.schematic))
}

/// Answers `POST /schematics`. The id is the hash of the schematic as Go writes it.
pub fn register_schematic(world: &mut World, body: &[u8]) -> Option<Value> {
    let documents = parse_yaml(std::str::from_utf8(body).ok()?).ok()?;
    let extensions =
        documents.first()?.get("customization")?["systemExtensions"]["officialExtensions"].items();
    let lines: String = extensions.iter().map(|name| format!("{:12}- {}\n", "", name.text())).collect();
    let id = match lines.is_empty() {
        true => VANILLA.to_owned(),
        false => crate::cluster::sha256(&format!(
            "customization:\n    systemExtensions:\n        officialExtensions:\n{lines}"
        )),
    };
    world.talos.schematics.insert(id.clone());
    Some(json!({ "id": id }))
}

//! D-Bus introspection XML and Wayland protocol XML, turned into the text of a protocol.

use ipcsnap_message::Transport;

use crate::traffic::Traffic;
use crate::wayland::{self, Interfaces};
use crate::{dbus, xml};

const DBUS_HEADING: &str = "codec dbus
# Methods go to the object that the recording spoke to. Lines such as these send those after them elsewhere:
#   destination org.example.Service
#   path /org/example/Object
";

/// What XML files of one kind hold.
#[derive(Clone, Debug, Default)]
pub enum Imports {
    #[default]
    None,
    /// Settings of the codec.
    Dbus(String),
    Wayland(Interfaces),
}

impl Imports {
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let document = xml::parse(text)?;
        let root = document.root_element();
        match (root.tag_name().name(), &*self) {
            ("node", Self::None) => *self = Self::Dbus(DBUS_HEADING.into()),
            ("protocol", Self::None) => *self = Self::Wayland(Interfaces::built_in()),
            _ => {}
        }
        match (root.tag_name().name(), self) {
            ("node", Self::Dbus(settings)) => dbus::import(root, "").map(|lines| settings.push_str(&lines)),
            ("protocol", Self::Wayland(interfaces)) => interfaces.add_xml(root),
            (_, Self::None) => Err(xml::expected(root, "`node` for D-Bus introspection, or `protocol` for Wayland")),
            _ => Err(xml::expected(root, "the same kind of XML as in the files before it")),
        }
    }

    pub fn name(&self) -> &'static str {
        if let Self::Wayland(_) = self { wayland::NAME } else { dbus::NAME }
    }

    /// A file for `--protocol`.
    pub fn to_text(&self) -> String {
        match self {
            Self::Dbus(settings) => settings.clone(),
            _ => self.describe(&Traffic::new(&[], Transport::default())),
        }
    }

    /// The built-in, with these besides.
    pub(crate) fn describe(&self, traffic: &Traffic) -> String {
        match self {
            Self::None => dbus::describe(traffic, ""),
            Self::Dbus(settings) => dbus::describe(traffic, settings),
            Self::Wayland(interfaces) => wayland::describe(traffic, interfaces.clone()),
        }
    }
}

//! What `--protocol` asks for, and the protocol that this comes to for a recording.

use std::path::PathBuf;
use std::sync::Arc;

use ipcsnap_message::codec::Codec;
use ipcsnap_message::{Description, Include, MAX_DESCRIPTION_BYTES, Protocol, Transfer, Transport};

use crate::built_in::{BuiltIn, compile, rust_codec};
use crate::import::Imports;
use crate::lines::codec_name;
use crate::traffic::Traffic;
use crate::{dbus, wayland, xml};

#[derive(Clone, Debug, Default)]
pub enum Wanted {
    /// A built-in that matches, else inference.
    #[default]
    Automatic,
    Inferred,
    Bytes,
    BuiltIn(&'static BuiltIn),
    Extended(Imports),
    /// One that owes nothing to the recording.
    Fixed(Protocol),
}

impl Wanted {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Automatic),
            "inferred" => Some(Self::Inferred),
            "bytes" => Some(Self::Bytes),
            name => BuiltIn::named(name).map(Self::BuiltIn),
        }
    }

    /// A description, the settings of a Rust codec, or XML. An error begins with the name of the file that it is in.
    pub fn from_file(name: &str, content: &[u8], include: &mut Include) -> Result<Self, String> {
        let in_file = |error: String| format!("{}: {error}", name.escape_debug());
        let fixed = |codec: Arc<dyn Codec>| Self::Fixed(Protocol::spoken(codec, Transport::default()));
        if content.len() > MAX_DESCRIPTION_BYTES {
            return Err(in_file(format!("it is larger than the limit of {} MiB", MAX_DESCRIPTION_BYTES >> 20)));
        }
        let text = String::from_utf8_lossy(content);
        if xml::is_xml(&text) {
            let mut imports = Imports::default();
            return imports.add(&text).map(|()| Self::Extended(imports)).map_err(in_file);
        }
        match rust_codec(name, &text).transpose().map_err(in_file)? {
            Some(_) if codec_name(&text).is_some_and(|codec| codec == dbus::NAME) => {
                Ok(Self::Extended(Imports::Dbus(text.into())))
            }
            Some(codec) => Ok(fixed(codec)),
            None => {
                Ok(fixed(Arc::new(Description::compile(name, content, include).map_err(|error| error.to_string())?)))
            }
        }
    }

    /// Whether the receiver's answer to the handshake changes the protocol.
    pub fn learns_from_greeting(&self) -> bool {
        match self {
            Self::BuiltIn(known) => known.name == wayland::NAME,
            Self::Extended(imports) => imports.name() == wayland::NAME,
            _ => false,
        }
    }

    pub fn protocol(&self, conversations: &[Vec<Transfer>], transport: Transport) -> Result<Protocol, String> {
        self.protocol_of(&[], conversations, transport)
    }

    /// The same for a receiver whose code is in `files`.
    pub fn protocol_of(
        &self,
        files: &[PathBuf],
        conversations: &[Vec<Transfer>],
        transport: Transport,
    ) -> Result<Protocol, String> {
        let spoken = |name: &str, text: String| Ok(Protocol::spoken(compile(name, &text)?, transport));
        let traffic = || Traffic { files, ..Traffic::new(conversations, transport) };
        match self {
            Self::Automatic => match BuiltIn::matching(&traffic()) {
                Some(known) => Self::BuiltIn(known).protocol_of(files, conversations, transport),
                None => Ok(Protocol::infer(conversations, transport)),
            },
            Self::Inferred => Ok(Protocol::infer(conversations, transport)),
            Self::Bytes => Ok(Protocol::bytes(transport)),
            Self::BuiltIn(known) => spoken(known.name, (known.describe)(&traffic())),
            Self::Extended(imports) => spoken(imports.name(), imports.describe(&traffic())),
            Self::Fixed(protocol) => Ok(protocol.clone().over(transport)),
        }
    }
}

//! What kind of message some bytes are, for people to read.

use crate::field::Role;
use crate::framing::Framing;
use crate::protocol::Protocol;
use crate::sequence::Send;

impl Protocol {
    /// The same for messages of one [`Send::message_type`].
    pub fn type_name(&self, send: &Send) -> String {
        if let Some(form) = (send.form as usize).checked_sub(1).and_then(|form| self.form_name(form)) {
            return form.to_owned();
        }
        let start = send.message_type().to_be_bytes();
        let start = &start[start.iter().take_while(|&&byte| byte == 0).count().min(7)..];
        match send.get(Role::Type) {
            Some(number @ ..0x1_0000) => format!("type {number}"),
            Some(number) => format!("type {number:#x}"),
            None => format!("\"{}\"...", start.escape_ascii()),
        }
    }

    /// All that a description or a built-in knows of.
    pub fn type_names(&self) -> Vec<String> {
        (0..).map_while(|form| self.form_name(form)).map(str::to_owned).collect()
    }

    /// Whether the receiver will find one whole message in it, and not wait for more or see the start of another.
    pub fn is_whole(&self, send: &Send) -> bool {
        let size = match (self.spoken.as_ref().and_then(|spoken| spoken.codec.as_ref()), &self.framing) {
            (Some(codec), _) => codec.frame(&send.bytes, true),
            (None, Framing::Length(rule)) => Some(rule.counted(&send.bytes).map_or(0, |span| span.end)),
            (None, Framing::Fixed(size)) => Some(*size as usize),
            (None, Framing::Delimited(end)) => {
                Some(send.bytes.iter().position(|byte| byte == end).map_or(0, |at| at + 1))
            }
            (None, Framing::Writes) => None,
        };
        !send.bytes.is_empty() && (self.transport.packets || size.is_none_or(|size| size == send.bytes.len()))
    }

    fn form_name(&self, form: usize) -> Option<&str> {
        let codec = self.spoken.as_ref()?.codec.as_ref()?;
        codec.names().get(codec.forms().get(form)?.name as usize).map(String::as_str)
    }
}

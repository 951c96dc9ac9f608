//! Finds a scene's boundary in the traffic of a launch or a recording.

use std::sync::Arc;

use ipcsnap_message::codec::Session;
use ipcsnap_message::{Protocol, Transfer};
use ipcsnap_snapshot::{Boundary, Landmark, Rewriter, Tailor};

use crate::{Scene, translate};

pub fn of(scene: &Scene) -> Boundary {
    let (protocol, after, landmark) = (scene.protocol.clone(), scene.after, scene.role.landmark().cloned());
    let cut = Arc::new(move |so_far: &[_]| {
        let so_far = translate::conversation(so_far);
        let after = match &landmark {
            None => after,
            Some(Landmark::Message(name)) => protocol.position(&so_far, name)?,
            // The launch sees to that, as no write need come.
            Some(Landmark::Silence(_)) => return None,
        };
        protocol.boundary(&so_far, after)
    });
    let protocol = scene.protocol.clone();
    let tailor: Arc<Tailor> = Arc::new(move |prelude| {
        Box::new(Completion(protocol.session(&translate::conversation(prelude)).expect("a portable protocol")))
    });
    Boundary { role: scene.role.clone(), cut, tailor: scene.protocol.is_portable().then_some(tailor) }
}

/// How many of the sender's messages come before the landmark.
pub fn position(protocol: &Protocol, conversation: &[Transfer], landmark: &Landmark) -> Option<u32> {
    let length = match landmark {
        Landmark::Message(name) => return protocol.position(conversation, name),
        Landmark::Silence(length) => *length,
    };
    let writes = (0..conversation.len()).filter(|&index| conversation[index].from_sender);
    let mut pairs = writes.clone().zip(writes.skip(1));
    let pause = pairs.find(|&(last, next)| conversation[next].at - conversation[last].at >= length);
    Some(protocol.count(&conversation[..pause.map_or(conversation.len(), |(_, next)| next)]) as u32)
}

struct Completion(Box<dyn Session>);

impl Rewriter for Completion {
    fn rewrite(&mut self, message: &[u8], out: &mut Vec<u8>) {
        self.0.complete(message, out);
    }

    fn duplicate(&self) -> Box<dyn Rewriter> {
        Box::new(Self(self.0.duplicate()))
    }
}

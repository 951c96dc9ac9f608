use ipcsnap_message::{Mutator, Protocol, Seed, Sequence, SequenceFile, Transfer, Transport};
use proptest::test_runner::{Config, RngSeed};

pub const SOCKET: Transport = Transport { packets: false, descriptors: true, listening: false };

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn sent(bytes: impl Into<Vec<u8>>) -> Transfer {
    Transfer { from_sender: true, bytes: bytes.into(), ..Transfer::default() }
}

pub fn replied(bytes: impl Into<Vec<u8>>) -> Transfer {
    Transfer { from_sender: false, ..sent(bytes) }
}

pub fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn messages(sequence: &Sequence) -> Vec<Vec<u8>> {
    sequence.sends().map(|send| send.bytes.clone()).collect()
}

/// What is learnt from one conversation.
pub struct Learnt {
    pub protocol: Protocol,
    pub seed: Seed,
}

impl Learnt {
    pub fn on(transport: Transport, conversation: &[Transfer]) -> Self {
        let protocol = Protocol::infer(&[conversation.to_vec()], transport);
        Self { seed: protocol.seeds(conversation, 0).remove(0), protocol }
    }

    pub fn new(conversation: &[Transfer]) -> Self {
        Self::on(SOCKET, conversation)
    }

    pub fn file(&self, sequence: &Sequence) -> SequenceFile {
        SequenceFile {
            channel: "pair 0".into(),
            after: 0,
            launch_seed: 7,
            handshake: 1,
            protocol: self.protocol.clone(),
            sequence: sequence.clone(),
            replies: Vec::new(),
            others: Vec::new(),
            oracle: String::new(),
        }
    }

    pub fn text(&self) -> String {
        self.file(&self.seed.sequence).to_text()
    }

    pub fn mutator(&self, seed: u64) -> Mutator {
        Mutator::new(&self.protocol, std::slice::from_ref(&self.seed), seed)
    }

    /// Each made from the seed.
    pub fn children(&self, count: usize) -> Vec<Sequence> {
        let (mut mutator, mut out) = (self.mutator(1), Sequence::default());
        let child = |_| {
            mutator.mutate(&self.seed.sequence, &self.seed.sequence, &mut out);
            out.clone()
        };
        (0..count).map(child).collect()
    }

    /// Each made from the one before, with an older one as the donor.
    pub fn descendants(&self, seed: u64, count: usize) -> Vec<Sequence> {
        let (mut mutator, mut out) = (self.mutator(seed), Sequence::default());
        let mut line = vec![self.seed.sequence.clone()];
        for index in 0..count {
            mutator.mutate(&line[index], &line[index * 3 / 4], &mut out);
            line.push(out.clone());
        }
        line
    }
}

pub fn share<T>(items: &[T], holds: impl Fn(&T) -> bool) -> f64 {
    items.iter().filter(|item| holds(item)).count() as f64 / items.len() as f64
}

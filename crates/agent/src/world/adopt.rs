//! Builds the world from what the kernel held at the snapshot.

use super::World;
use super::clock::Clock;
use super::context::Context;
use super::descriptor::{Descriptors, Entry};
use super::epoll::Epoll;
use super::eventfd::EventFd;
use super::fs::{FileSystem, InodeId, Lock, Owner};
use super::host::{Host, LayerPlan, RealFile};
use super::inventory::{Countdown, FileState, Inventory, ObjectState, SocketState};
use super::lifecycle::{Family, Relative};
use super::live::{Live, RECEIVER, SENDER};
use super::net::Link;
use super::open_file::{FileId, Object};

use super::process::{Inherited, Process};
use super::queue::Extras;

use super::scheduler::{Progress, Thread};
use super::signal::{Action, SignalStack, ThreadSignals};
use super::space::{AddressSpace, Mapping};
use super::timer::{SignalTimer, Timer, TimerFd};
use super::user::User;
use crate::abi::program::Take;
use crate::abi::random::Random;
use crate::abi::setup::{Neighbour, Setup};
use crate::linux::*;
use alloc::{boxed::Box, collections::BTreeMap, format, vec::Vec};

const HERE: u64 = AT_FDCWD as u64;

/// The receiver, or a sender that runs too.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub setup: &'a Setup,
    pub inventory: &'a Inventory,
}

/// The files adopted so far, by what the kernel knows them by.
#[derive(Default)]
pub struct Adopted {
    by_identity: BTreeMap<u64, FileId>,
    pipes: BTreeMap<(u64, usize), u32>,
    /// The pipes of the channel, of which each process has its own, with the player between them.
    split_pipes: Vec<u64>,
}

impl Adopted {
    fn pipe_key(&self, inode: u64, process: usize) -> (u64, usize) {
        (inode, if self.split_pipes.contains(&inode) { process } else { RECEIVER })
    }

    pub fn pipe(&self, inode: u64, process: usize) -> Option<u32> {
        self.pipes.get(&self.pipe_key(inode, process)).copied()
    }

    pub fn socket(&self, inode: u64) -> Option<FileId> {
        self.by_identity.get(&inode).copied()
    }
}

impl World {
    pub fn adopt(host: &'static dyn Host, members: &[Member]) -> Result<Box<Self>> {
        let Member { setup, inventory } = members[RECEIVER];
        let relatives = setup.neighbours.iter().map(|&Neighbour { pid, parent, group, .. }| Relative {
            pid,
            parent,
            group,
            status: None,
        });
        let tids = members.iter().flat_map(|member| &member.setup.threads).map(|thread| thread.tid);
        let last_pid = setup.neighbours.iter().map(|neighbour| neighbour.pid).chain(tids).max().unwrap_or(0);
        let mut world = Box::new(Self {
            host,
            user: User(host),
            threads: Default::default(),
            scheduler: Default::default(),
            processes: Vec::new(),
            active: RECEIVER,
            family: Family::new(relatives.collect(), last_pid + 1),
            files: Default::default(),
            pipes: Default::default(),
            network: Default::default(),
            fs: FileSystem::new(host),
            space: Default::default(),
            clock: Clock::new(inventory.clocks),
            live: members.get(SENDER).map(|_| Live::new()),
            player: Default::default(),
            next_inode: 1 << 40,
            end: None,
            record: Default::default(),
            watcher: Default::default(),
        });
        world.player.sender.credentials = setup.channel.sender;
        for member in members {
            world.adopt_process(member);
            world.change_sides();
        }
        world.fs.descriptor_folder = world.resolve(HERE, format!("/proc/{}/fd", inventory.pid).as_bytes(), true).ok();
        world.player.sender.null_device = world.resolve(HERE, b"/dev/null", true).ok();
        world.adopt_files(members)?;
        Ok(world)
    }

    /// The threads have made their calls again, and all are waiting: what follows belongs to runs.
    /// `delivered` bytes of what a live sender has written had reached the receiver already.
    /// Returns the plan of each process's first layer.
    pub fn begin_runs(&mut self, delivered: u32) -> Vec<LayerPlan> {
        if delivered > 0 {
            self.take_message(Take { length: delivered, slack: 0, keeps_bytes: false, keeps_descriptors: false });
        }
        self.spill_vectors();
        self.space.add_headroom(self.host);
        self.record = Default::default();
        self.record.replies.reserve(1024);
        self.record.reply_starts.reserve(32);
        self.player.message.reserve(512);
        self.files.reserve(16);
        let other_space = self.live.iter_mut().map(|live| {
            live.take = None;
            &mut live.other_space
        });
        let begin = |space: &mut AddressSpace| {
            space.growth = 0;
            space.begin_layer()
        };
        [&mut self.space].into_iter().chain(other_space).map(begin).collect()
    }

    /// Readies the world for a layer on top of the snapshot, in the middle of a sequence.
    pub fn begin_prefix(&mut self) -> LayerPlan {
        self.spill_vectors();
        self.record.messages_before = self.record.messages_read;
        self.space.begin_layer()
    }

    /// Adds it as the active process.
    fn adopt_process(&mut self, &Member { setup, inventory }: &Member) {
        let root = InodeId::Real(RealFile::ROOT);
        let inherited = Inherited {
            actions: inventory.actions.map(Action::from_words),
            identity: inventory.identity.clone(),
            root,
            directory: root,
            umask: inventory.umask,
            limits: inventory.limits,
        };
        self.processes.push(Process::new(inventory.pid, Descriptors::default(), Box::new(inherited)));
        self.adopt_threads(setup, inventory);
        self.adopt_memory(setup, inventory);
        let root = self.resolve(HERE, &setup.root, true).unwrap_or(root);
        self.process().inherited.root = root;
        self.process().inherited.directory = self.resolve(HERE, &inventory.directory, true).unwrap_or(root);
    }

    fn adopt_threads(&mut self, setup: &Setup, inventory: &Inventory) {
        for (thread, name) in setup.threads.iter().zip(&inventory.thread_names) {
            let stack = SignalStack::from_words(thread.signal_stack);
            let id = self.threads.insert(Thread {
                tid: thread.tid,
                process: self.active,
                context: Box::new(Context::new(thread.registers, thread.fs_base, &thread.vectors)),
                waiting: None,
                in_call: thread.in_call,
                progress: Progress::default(),
                signals: ThreadSignals { mask: thread.signal_mask, stack, ..ThreadSignals::default() },
                clear_tid: thread.clear_tid,
                robust_list: thread.robust_list,
                name: *name,
                random: Random(thread.random),
            });
            self.process().ready.push_back(id);
        }
        for &(tid, info) in &inventory.pending {
            self.send_signal(self.active, tid.and_then(|tid| self.find_thread(tid)), info);
        }
        for one in &inventory.timers {
            let (timer, clock) = (self.resume_timer(one.countdown), one.countdown.clock);
            let (id, signal, value, tid) = (one.id, one.signal, one.value, one.tid);
            self.process().timers.push(SignalTimer { id, timer, clock, signal, value, tid, overruns: 0 });
        }
    }

    fn resume_timer(&mut self, countdown: Countdown) -> Timer {
        self.start_timer(countdown.left, countdown.interval)
    }

    fn adopt_memory(&mut self, setup: &Setup, inventory: &Inventory) {
        for mapping in &inventory.mappings {
            // Nothing says whether it was reserved, so only what is writable already counts.
            let is_charged = mapping.protection & PROT_WRITE != 0;
            self.space.insert(
                mapping.range.start,
                Mapping::new(mapping.range.end, mapping.protection, mapping.kind, is_charged),
            );
        }
        self.space.heap = inventory.heap.clone();
        (self.space.growth, self.space.growth_limit) = (0, setup.memory_limit.min(i64::MAX as u64) as i64);
    }

    fn adopt_files(&mut self, members: &[Member]) -> Result<()> {
        let Member { setup, inventory } = members[RECEIVER];
        let channel = members.get(SENDER).map(|sender| sender.setup.ends).unwrap_or_default();
        let channel: Vec<u64> = channel.reads.into_iter().chain(channel.writes).collect();
        let (mut adopted, mut tables) = (Adopted { split_pipes: channel.clone(), ..Adopted::default() }, Vec::new());
        for member in members {
            tables.push(self.adopt_descriptors(member, &mut adopted)?);
            self.change_sides();
        }
        for [one, other] in setup.socket_pairs.iter().flat_map(|&[one, other]| [[one, other], [other, one]]) {
            let is_channel = channel.contains(&one) || channel.contains(&other);
            if let (Some(one), Some(other), false) = (adopted.socket(one), adopted.socket(other), is_channel) {
                self.socket(one)?.link = Link::Peer(other);
            }
        }
        for (kind, address) in &inventory.socket_addresses {
            let name = self.name_for(address, *kind).ok();
            let foreign = name.filter(|name| self.network.names.iter().all(|(known, _)| known != name));
            self.network.names.extend(foreign.map(|name| (name, None)));
        }
        self.adopt_channel(members, &adopted)?;
        for (member, files) in members.iter().zip(&tables) {
            for (state, &file) in member.inventory.files.iter().zip(files) {
                self.adopt_watches(file, state, files);
            }
            self.change_sides();
        }
        tables.into_iter().flatten().for_each(|file| self.release(file));
        Ok(())
    }

    /// Fills the active process's table. Returns its files in the inventory's order, with a reference to each.
    fn adopt_descriptors(&mut self, member: &Member, adopted: &mut Adopted) -> Result<Vec<FileId>> {
        let (mut files, mut new_sockets) = (Vec::new(), Vec::new());
        for state in &member.inventory.files {
            let known = state.identity.and_then(|identity| adopted.by_identity.get(&identity).copied());
            let file = match known {
                Some(file) => self.retain(file),
                None => self.adopt_file(member.setup, state, adopted)?,
            };
            adopted.by_identity.extend(state.identity.map(|identity| (identity, file)));
            if let (ObjectState::Socket(socket), None) = (&state.object, known) {
                new_sockets.push((file, socket));
            }
            for &(fd, close_on_exec) in &state.descriptors {
                self.retain(file);
                self.process().descriptors.set(fd, Entry { file, close_on_exec });
            }
            files.push(file);
        }
        new_sockets.into_iter().try_for_each(|(file, socket)| self.fill_socket(file, socket, &files))?;
        Ok(files)
    }

    fn adopt_file(&mut self, setup: &Setup, state: &FileState, adopted: &mut Adopted) -> Result<FileId> {
        let object = match state.object {
            ObjectState::Pipe { .. } if state.inode_number == setup.output => Object::Output,
            ObjectState::Socket(ref socket) => return self.adopt_socket(state, socket),
            ObjectState::Pipe { capacity, ref queued } => {
                let key = adopted.pipe_key(state.inode_number, self.active);
                let is_first_end = !adopted.pipes.contains_key(&key);
                let id = *adopted.pipes.entry(key).or_insert_with(|| self.create_pipe());
                let (pipe, reads) = (&mut self.pipes[id], state.flags & O_ACCMODE == O_RDONLY);
                (pipe.capacity, pipe.inode_number) = (capacity, state.inode_number);
                if !queued.is_empty() {
                    pipe.queue.push_bytes(queued);
                }
                // An open far end that this process does not hold is a frozen process's.
                let (near, far) =
                    if reads { (&mut pipe.readers, &mut pipe.writers) } else { (&mut pipe.writers, &mut pipe.readers) };
                near.frozen = false;
                far.frozen |= is_first_end && state.events & (POLLHUP | POLLERR) == 0;
                return Ok(self.open_pipe_end(id, state.flags));
            }
            ObjectState::EventFd { count, semaphore } => Object::EventFd(EventFd { count, semaphore }),
            ObjectState::TimerFd { countdown, expirations } => {
                Object::TimerFd(TimerFd { timer: self.resume_timer(countdown), clock: countdown.clock, expirations })
            }
            ObjectState::SignalFd { mask } => Object::SignalFd { mask },
            ObjectState::Epoll(_) => Object::Epoll(Epoll::default()),
            ObjectState::Inode { file, offset, .. } => Object::Inode { inode: InodeId::Real(file), offset },
            ObjectState::Process { pid } => Object::Process { pid },
            ObjectState::Inotify => Object::Inotify { first_number: 1 << 16, watched: Vec::new() },
            ObjectState::Opaque => Object::Opaque,
        };
        let id = self.create_file(object, state.flags);
        self.files[id].inode_number = state.inode_number;
        if let ObjectState::Inode { file, seals, ref locks, .. } = state.object {
            let inode = InodeId::Real(file);
            self.share_with_mappings(inode, self.files[id].is_writable())?;
            if seals.is_some() {
                self.fs.inode(inode)?.seals = seals;
            }
            for lock in locks {
                let owner = match lock.owner {
                    Owner::Process(_) => Owner::Process(self.process().pid),
                    Owner::OpenFile(_) => Owner::OpenFile(id),
                    Owner::WholeFile(_) => Owner::WholeFile(id),
                };
                self.fs.locks.0.push(Lock { inode, owner, range: lock.range.clone(), exclusive: lock.exclusive });
            }
        }
        Ok(id)
    }

    fn adopt_socket(&mut self, file: &FileState, state: &SocketState) -> Result<FileId> {
        let id = self.create_socket(state.settings.clone(), file.flags);
        self.files[id].inode_number = file.inode_number;
        let socket = self.socket(id)?;
        socket.settings.options.extend(state.peer_options.iter().cloned());
        (socket.peer_credentials, socket.error) = (state.peer_credentials, state.error);
        if let Some(address) = &state.peer_address {
            let is_gone = file.events & POLLHUP != 0;
            socket.peer_address.clone_from(address);
            (socket.reads_closed, socket.writes_closed) =
                (file.events & POLLRDHUP != 0, is_gone || state.refuses_writes);
            socket.link = if is_gone { Link::Gone } else { Link::Frozen { asked: false } };
        }
        // An accepted socket shows the name that its listener owns.
        let is_named = socket.is_bound() && (socket.is_datagram() || state.peer_address.is_none());
        if is_named && let Ok(name) = self.name_for(&state.settings.address, state.settings.kind) {
            self.network.names.push((name, Some(id)));
        }
        Ok(id)
    }

    fn fill_socket(&mut self, id: FileId, state: &SocketState, files: &[FileId]) -> Result<()> {
        if let Some(backlog) = &state.backlog {
            self.socket(id)?.link = Link::Listening(backlog.iter().map(|&index| self.retain(files[index])).collect());
        }
        for packet in &state.queued {
            let passed: Vec<FileId> = packet.files.iter().map(|&index| self.retain(files[index])).collect();
            let socket = self.socket(id)?;
            let has_extras = !passed.is_empty() || socket.is_datagram();
            let extras = has_extras
                .then(|| Box::new(Extras { files: passed, source: packet.source.clone(), credentials: None }));
            socket.queue.push_bytes(&packet.bytes).extras = extras;
        }
        Ok(())
    }

    fn adopt_watches(&mut self, epoll: FileId, state: &FileState, files: &[FileId]) {
        let ObjectState::Epoll(watches) = &state.object else { return };
        for watch in watches {
            // The descriptor that it was added under may have been closed since.
            let mut candidates = self.file(watch.fd.into()).into_iter().chain(files.iter().copied());
            let guess = || candidates.find(|&file| self.files[file].inode_number == watch.inode_number);
            if let Some(file) = watch.file.map(|index| files[index]).or_else(guess) {
                self.set_watch(epoll, file, watch.fd, watch.events, watch.data);
                if state.events & POLLIN == 0 {
                    self.forget_edges(epoll, file, watch.fd);
                }
            }
        }
    }
}

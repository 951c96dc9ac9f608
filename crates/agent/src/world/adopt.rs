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
use super::net::{Link, Settings};
use super::open_file::{FileId, Object};
use super::player::Connection;
use super::process::{Inherited, Process};
use super::queue::Extras;
use super::random::Random;
use super::scheduler::{Progress, Thread};
use super::signal::{Action, SignalStack, ThreadSignals};
use super::space::Mapping;
use super::timer::{SignalTimer, Timer, TimerFd};
use super::user::User;
use crate::abi::setup::Setup;
use crate::linux::{errno::*, *};
use alloc::{boxed::Box, collections::BTreeMap, format, vec, vec::Vec};

const HERE: u64 = AT_FDCWD as u64;

impl World {
    pub fn adopt(host: &'static dyn Host, setup: &Setup, inventory: &Inventory) -> Result<Box<Self>> {
        let root = InodeId::Real(RealFile::ROOT);
        let inherited = Inherited {
            actions: inventory.actions.map(Action::from_words),
            identity: inventory.identity.clone(),
            root,
            directory: root,
            umask: inventory.umask,
            limits: inventory.limits,
        };
        let relatives = setup.neighbours.iter().map(|one| Relative { pid: one.pid, parent: one.parent, status: None });
        let pids = setup.neighbours.iter().map(|one| one.pid).chain(setup.threads.iter().map(|thread| thread.tid));
        let mut world = Box::new(Self {
            host,
            user: User(host),
            threads: Default::default(),
            scheduler: Default::default(),
            processes: vec![Process::new(inventory.pid, Descriptors::default(), Box::new(inherited))],
            active: 0,
            family: Family::new(relatives.collect(), pids.max().unwrap_or(0) + 1),
            files: Default::default(),
            pipes: Default::default(),
            network: Default::default(),
            fs: FileSystem::new(host),
            space: Default::default(),
            clock: Clock::new(inventory.clocks),
            random: Random(setup.seed),
            player: Default::default(),
            next_inode: 1 << 40,
            end: None,
            record: Default::default(),
        });
        world.adopt_threads(setup, inventory);
        world.adopt_memory(setup, inventory);
        world.process().inherited.directory = world.resolve(HERE, &inventory.directory, true).unwrap_or(root);
        world.fs.descriptor_folder = world.resolve(HERE, format!("/proc/{}/fd", inventory.pid).as_bytes(), true).ok();
        world.player.sender.null_device = world.resolve(HERE, b"/dev/null", true).ok();
        world.adopt_files(setup, inventory)?;
        Ok(world)
    }

    /// The threads have made their calls again, and all are waiting: what follows belongs to runs.
    pub fn begin_runs(&mut self) -> LayerPlan {
        self.spill_vectors();
        self.space.growth = 0;
        self.record = Default::default();
        self.record.replies.reserve(1024);
        self.record.reply_starts.reserve(32);
        self.files.reserve(16);
        self.space.begin_layer()
    }

    fn adopt_threads(&mut self, setup: &Setup, inventory: &Inventory) {
        for (thread, name) in setup.threads.iter().zip(&inventory.thread_names) {
            let stack = SignalStack::from_words(thread.signal_stack);
            let id = self.threads.insert(Thread {
                tid: thread.tid,
                process: 0,
                context: Box::new(Context::new(thread.registers, thread.fs_base, &thread.vectors)),
                waiting: None,
                in_call: thread.in_call,
                progress: Progress::default(),
                signals: ThreadSignals { mask: thread.signal_mask, stack, ..ThreadSignals::default() },
                clear_tid: thread.clear_tid,
                robust_list: thread.robust_list,
                name: *name,
            });
            self.process().ready.push_back(id);
        }
        for &(tid, info) in &inventory.pending {
            self.send_signal(0, tid.and_then(|tid| self.find_thread(tid)), info);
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
            self.space.add(
                self.host,
                mapping.range.start,
                Mapping::new(mapping.range.end, mapping.protection, mapping.kind, is_charged),
            );
        }
        self.space.heap = inventory.heap.clone();
        (self.space.growth, self.space.growth_limit) = (0, setup.memory_limit.min(i64::MAX as u64) as i64);
    }

    fn adopt_files(&mut self, setup: &Setup, inventory: &Inventory) -> Result<()> {
        let mut pipes = BTreeMap::new();
        let states = &inventory.files;
        let files: Vec<FileId> =
            states.iter().map(|state| self.adopt_file(setup, state, &mut pipes)).collect::<Result<_>>()?;
        let by_inode: BTreeMap<u64, FileId> =
            states.iter().map(|state| state.inode_number).zip(files.iter().copied()).collect();
        for (state, &file) in states.iter().zip(&files) {
            for &(fd, close_on_exec) in &state.descriptors {
                self.retain(file);
                self.process().descriptors.set(fd, Entry { file, close_on_exec });
            }
            if let ObjectState::Socket(socket) = &state.object {
                self.fill_socket(file, socket, &files)?;
            }
        }
        for [one, other] in setup.socket_pairs.iter().flat_map(|&[one, other]| [[one, other], [other, one]]) {
            if let (Some(&one), Some(&other)) = (by_inode.get(&one), by_inode.get(&other)) {
                self.socket(one)?.link = Link::Peer(other);
            }
        }
        for (kind, address) in &inventory.socket_addresses {
            let name = self.name_for(address, *kind);
            self.network.names.extend(name.ok().map(|name| (name, None)));
        }
        self.adopt_channel(setup, inventory, &by_inode, &pipes)?;
        for (state, &file) in states.iter().zip(&files) {
            self.adopt_watches(file, state, &by_inode);
        }
        files.into_iter().for_each(|file| self.release(file));
        Ok(())
    }

    fn adopt_file(&mut self, setup: &Setup, state: &FileState, pipes: &mut BTreeMap<u64, u32>) -> Result<FileId> {
        let object = match state.object {
            ObjectState::Pipe { .. } | ObjectState::Socket(_) if state.inode_number == setup.output => Object::Output,
            ObjectState::Socket(ref socket) => return self.adopt_socket(state, socket),
            ObjectState::Pipe { capacity, ref queued } => {
                let is_first_end = !pipes.contains_key(&state.inode_number);
                let id = *pipes.entry(state.inode_number).or_insert_with(|| self.create_pipe());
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
            ObjectState::Inotify => Object::Inotify { watches: 1 << 16 },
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
        socket.peer_credentials = state.peer_credentials;
        if let Some(address) = &state.peer_address {
            socket.peer_address.clone_from(address);
            (socket.reads_closed, socket.writes_closed) = (file.events & POLLRDHUP != 0, file.events & POLLHUP != 0);
            socket.link = if socket.writes_closed { Link::Gone } else { Link::Frozen { asked: false } };
        }
        let is_named = state.backlog.is_some() || socket.is_datagram() && state.settings.address.len() > 2;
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

    fn adopt_watches(&mut self, epoll: FileId, state: &FileState, by_inode: &BTreeMap<u64, FileId>) {
        let ObjectState::Epoll(watches) = &state.object else { return };
        for watch in watches {
            // The descriptor that it was added under may have been closed since.
            let under_fd =
                self.file(watch.fd.into()).ok().filter(|&file| self.files[file].inode_number == watch.inode_number);
            if let Some(file) = under_fd.or(by_inode.get(&watch.inode_number).copied()) {
                self.set_watch(epoll, file, watch.fd, watch.events, watch.data);
                if state.events & POLLIN == 0 {
                    self.forget_edges(epoll, file, watch.fd);
                }
            }
        }
    }

    /// Makes the sender's ends of the channel.
    fn adopt_channel(
        &mut self,
        setup: &Setup,
        inventory: &Inventory,
        by_inode: &BTreeMap<u64, FileId>,
        pipes: &BTreeMap<u64, u32>,
    ) -> Result<()> {
        let channel = &setup.channel;
        let mut end_at = |inode: u64, mode: u32| match (pipes.get(&inode), by_inode.get(&inode)) {
            (Some(&id), _) => {
                let pipe = &mut self.pipes[id];
                (pipe.readers.frozen, pipe.writers.frozen) = (false, false);
                pipe.queue.reserve();
                Ok(self.open_pipe_end(id, mode))
            }
            (None, Some(&socket)) => self.sender_socket(setup, socket),
            (None, None) => Err(ENOTCONN),
        };
        let messages = end_at(channel.input, O_WRONLY)?;
        let replies = channel.replies.and_then(|inode| end_at(inode, O_RDONLY).ok());
        self.player.connections.push(Connection { messages: Some(messages), replies });
        // What is queued there was written before the boundary, and is part of the greeting already.
        self.collect_replies();

        let socket_of = |inode| {
            inventory.files.iter().find_map(|file| match &file.object {
                ObjectState::Socket(socket) if Some(file.inode_number) == inode => Some(socket),
                _ => None,
            })
        };
        let listener = socket_of(channel.listener).map(|socket| &socket.settings);
        self.player.sender.listener =
            listener.and_then(|listener| self.name_for(&listener.address, listener.kind).ok());
        self.player.sender.peer_options =
            socket_of(Some(channel.input)).map_or(Vec::new(), |one| one.peer_options.clone());
        self.player.sender.credentials = channel.sender;
        self.player.sender.greeting.clone_from(&channel.greeting);
        Ok(())
    }

    fn sender_socket(&mut self, setup: &Setup, receiver: FileId) -> Result<FileId> {
        let own = self.credentials();
        let socket = self.socket(receiver)?;
        socket.queue.reserve();
        // The receiver may hold the sender's end as well, having never closed it after the fork.
        if let Some(peer) = socket.peer().or(self.find_socket_pointing_at(receiver)) {
            return Ok(self.retain(peer));
        }
        let socket = self.socket(receiver)?;
        let mut settings = Settings::new(socket.settings.family, socket.settings.kind);
        let is_connected = !matches!(socket.link, Link::None);
        if is_connected {
            settings.address.clone_from(&socket.peer_address);
        } else if !setup.channel.sender_address.is_empty() {
            settings.address.clone_from(&setup.channel.sender_address);
        }
        let name = self.name_for(&settings.address, settings.kind).ok().filter(|_| settings.kind == SOCK_DGRAM);
        let sender = self.create_socket(settings, 0);
        self.socket(sender)?.queue.reserve();
        self.network.names.splice(..0, name.map(|name| (name, Some(sender))));
        self.point_at(sender, receiver, own)?;
        if is_connected {
            self.socket(receiver)?.link = Link::Peer(sender);
        }
        Ok(sender)
    }

    fn find_socket_pointing_at(&self, peer: FileId) -> Option<FileId> {
        let points_at_it = |object: &Object| matches!(object, Object::Socket(socket) if socket.peer() == Some(peer));
        self.files.iter().find(|(_, file)| points_at_it(&file.object)).map(|(id, _)| id)
    }
}

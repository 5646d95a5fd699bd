//! Checkpoints and the commands in entries, as if their checksums had held.

use std::sync::Arc;

use bytes::Bytes;
use guichet_cluster::{Metadata, Purpose};
use guichet_groups::Coordinator;
use guichet_log::{Body, Entry};
use guichet_model::{BrokerId, LogId, Now, TopicId, TopicPartition};
use guichet_replication::{founding_checkpoint, machine_state};
use guichet_shard::{Partitions, Shard, ShardId, StateMachines, decode_checkpoint};

/// A log's checkpoint, and the commands after it with their indexes.
struct Stored(Bytes, Vec<(u64, Bytes)>);

fn stored(wanted: impl Fn(Purpose) -> bool) -> Vec<Stored> {
    let (_home, data) = crate::open_fixture();
    let read = |log| {
        let found = data.recover(log).unwrap();
        let state = machine_state(found.checkpoint.unwrap().state);
        let commands = found.tail.iter().filter_map(|entry| match Body::decode(&entry.data) {
            Ok(Body::Command(command)) => Some((entry.index, command)),
            _ => None,
        });
        Stored(state, commands.collect())
    };
    let Stored(state, commands) = read(LogId::METADATA);
    let mut metadata = Metadata::decode(&state).unwrap();
    for (index, command) in commands {
        let _ = metadata.apply(index, guichet_cluster::Command::decode(&command).unwrap());
    }
    let logs = data.logs().unwrap().into_iter();
    logs.filter(|log| metadata.purpose(*log).is_some_and(&wanted)).map(read).collect()
}

/// Replays each log with its checkpoint or one of its commands mutated.
fn replay<State>(
    quick: usize,
    logs: Vec<Stored>,
    restore: impl Fn(&[u8]) -> Option<State>,
    apply: impl Fn(&mut State, u64, &[u8]) -> Option<()>,
    checkpoint: impl Fn(&State) -> Bytes,
) {
    let (mut places, mut corpus) = (Vec::new(), Vec::new());
    for log @ Stored(state, commands) in &logs {
        places.extend((0..=commands.len()).map(|position| (log, position)));
        corpus.extend([state].into_iter().chain(commands.iter().map(|(_, command)| command)));
    }
    guichet_fuzz::run(quick, &corpus, |sample, mutant| {
        let (Stored(state, commands), mutated) = places[sample];
        let at = |position, sound| if position == mutated { mutant } else { sound };
        let replayed = restore(at(0, &state[..])).and_then(|mut state| {
            let mut numbered = commands.iter().zip(1..);
            numbered.try_for_each(|((index, it), n)| apply(&mut state, *index, at(n, &it[..])))?;
            Some(checkpoint(&state))
        });
        let reopened = |bytes: &Bytes| assert!(restore(bytes).is_some(), "its own checkpoint");
        replayed.inspect(reopened).is_some()
    });
}

#[test]
fn fuzz_metadata() {
    replay(
        2_000,
        stored(|purpose| purpose == Purpose::Metadata),
        |bytes| Metadata::decode(bytes).ok(),
        |metadata, index, bytes| {
            let _refusal = metadata.apply(index, guichet_cluster::Command::decode(bytes).ok()?);
            Some(())
        },
        Metadata::encode,
    );
}

#[test]
fn fuzz_coordinators() {
    replay(
        10_000,
        stored(|purpose| purpose == Purpose::Coordinator),
        |bytes| match bytes {
            [] => Some(Coordinator::default()),
            _ => Coordinator::restore(bytes).ok(),
        },
        |coordinator, _, bytes| coordinator.apply(bytes).ok(),
        |coordinator| coordinator.snapshot()(),
    );
}

/// Queues, transactions, de-duplication and the index of dead letters are all in this state.
#[test]
fn fuzz_partitions() {
    const LOG: LogId = LogId(7);
    let restore = |state: &[u8]| {
        let mut shard = Shard::<Partitions>::new(BrokerId(0), &Arc::default());
        let id = TopicPartition { topic: TopicId::default(), partition: 0 };
        shard.machines.start(LOG, Purpose::Partition(id));
        let checkpoint = founding_checkpoint(&[], Bytes::copy_from_slice(state)).state;
        let decoded = decode_checkpoint(ShardId::Partitions(0), checkpoint);
        shard.machines.restore(&mut shard.logs, LOG, 1, decoded).ok().map(|()| shard)
    };
    replay(
        10_000,
        stored(|purpose| matches!(purpose, Purpose::Partition(_))),
        restore,
        |Shard { logs, machines }, index, bytes| {
            let data = Body::Command(Bytes::copy_from_slice(bytes)).encode();
            let entry = Entry { index, term: 1, data };
            machines.apply(logs, LOG, &entry, Now::default()).ok().map(drop)
        },
        |shard| shard.machines.snapshot(&shard.logs, LOG).unwrap()(),
    );
}

//! Checkpoints and the commands in entries, as if their checksums had held.

use bytes::Bytes;
use guichet_cluster::{Metadata, Purpose};
use guichet_groups::Coordinator;
use guichet_log::Body;
use guichet_model::LogId;
use guichet_queue::Ledgers;
use prost::Message;

/// The fields that hold a state machine's bytes, in the messages that wrap them.
#[derive(Message)]
struct Wrapper {
    #[prost(bytes = "bytes", tag = "4")]
    replicated_state: Bytes,
}

#[derive(Message)]
struct PartitionWrapper {
    #[prost(bytes = "bytes", tag = "6")]
    queues: Bytes,
}

#[derive(Message)]
struct CommandWrapper {
    #[prost(bytes = "bytes", optional, tag = "2")]
    queue: Option<Bytes>,
}

/// A log's checkpoint, and the commands after it with their indexes.
struct Stored(Bytes, Vec<(u64, Bytes)>);

fn stored(wanted: impl Fn(Purpose) -> bool) -> Vec<Stored> {
    let (_home, data) = crate::open_fixture();
    let read = |log| {
        let found = data.recover(log).unwrap();
        let state = Wrapper::decode(found.checkpoint.unwrap().state).unwrap().replicated_state;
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

#[test]
fn fuzz_share_state() {
    let unwrap = |Stored(state, commands)| {
        let queue =
            |(index, it): (u64, Bytes)| Some((index, CommandWrapper::decode(it).unwrap().queue?));
        let commands = Vec::from_iter(commands.into_iter().filter_map(queue));
        Stored(PartitionWrapper::decode(state).unwrap().queues, commands)
    };
    let logs = stored(|purpose| matches!(purpose, Purpose::Partition(_)));
    replay(
        20_000,
        logs.into_iter().map(unwrap).collect(),
        |bytes| Ledgers::decode(bytes).ok(),
        |ledgers, index, bytes| {
            ledgers.apply(index, &guichet_queue::Command::decode(bytes).ok()?);
            Some(())
        },
        |ledgers| ledgers.encode(guichet_model::FeatureLevel::LATEST),
    );
}

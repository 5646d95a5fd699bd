use guichet_cluster::limits::{MAX_MOVE_TASKS, MAX_RUNNING_MOVE_TASKS};
use guichet_cluster::settings::StartFrom;
use guichet_model::ErrorCode;

use crate::groups::billing;
use crate::*;

const QUEUE: &str = "billing";

impl Cluster {
    fn with_queue(wanted: &QueueDefinition) -> Self {
        let mut cluster = Self::of(1);
        cluster.apply(cluster.creation(QUEUE, wanted).unwrap()).unwrap();
        cluster
    }

    fn creation(&self, name: &str, wanted: &QueueDefinition) -> Result<Command, Refusal> {
        self.plan_new_queue(name, wanted, &self.surroundings())
    }

    fn change(&self, wanted: &QueueDefinition) -> Result<Command, Refusal> {
        self.plan_queue_change(self.group(QUEUE).unwrap(), wanted, 5).map(Option::unwrap)
    }

    fn deletion(&self, name: &str) -> Result<Command, Refusal> {
        self.plan_queue_deletion(self.group(name).unwrap())
    }

    fn definition(&self) -> QueueDefinition {
        QueueDefinition::of(self.group(QUEUE).unwrap())
    }

    fn put_task(&mut self, task: MoveTask) -> Result<bool, Refusal> {
        self.run(|metadata, _| metadata.plan_move_task(task))
    }

    fn declare_its_topic(&mut self) {
        self.declare(TopicDeclaration { name: QUEUE.into(), ..orders() }).unwrap();
    }
}

fn plain() -> QueueDefinition {
    QueueDefinition::default()
}

fn retaining(seconds: u32) -> QueueDefinition {
    let attributes = SqsAttributes { retention_s: Some(seconds), ..plain().attributes };
    QueueDefinition { attributes, ..plain() }
}

fn redriving() -> QueueDefinition {
    QueueDefinition {
        redrive: Some(RedrivePolicy { topic: "failed".into(), max_receives: 1 }),
        ..plain()
    }
}

fn task(id: u128, source: &str) -> MoveTask {
    MoveTask { id: Some(Uuid::from_u128(id).into()), source: source.into(), ..Default::default() }
}

fn completed(task: MoveTask) -> MoveTask {
    MoveTask { status: MoveStatus::Completed.into(), ..task }
}

fn code<T: std::fmt::Debug>(result: Result<T, Refusal>) -> ErrorCode {
    result.unwrap_err().code
}

#[test]
fn level_1_stores_nothing_of_sqs() {
    let cluster = Cluster::at(FeatureLevel::V1, 1);
    assert_eq!(code(cluster.creation(QUEUE, &plain())), ErrorCode::UnsupportedVersion);
    assert_eq!(code(cluster.plan_receipt_key([1; 32])), ErrorCode::UnsupportedVersion);
    assert_eq!(code(cluster.plan_move_task(task(1, QUEUE))), ErrorCode::UnsupportedVersion);
}

#[test]
fn a_queue_reads_back_as_it_was_made_or_changed() {
    let fifo = QueueDefinition { is_fifo: true, ..redriving() };
    let cluster = Cluster::with_queue(&fifo);
    assert_eq!((cluster.definition(), cluster.topic(QUEUE).unwrap().partitions.len()), (fifo, 1));

    let mut cluster = Cluster::with_queue(&plain());
    for wanted in [redriving(), retaining(60), plain()] {
        cluster.apply(cluster.change(&wanted).unwrap()).unwrap();
        let (group, topic) = (cluster.group(QUEUE).unwrap(), cluster.topic(QUEUE).unwrap());
        assert_eq!(cluster.definition(), wanted);
        assert!(matches!(cluster.plan_queue_change(group, &wanted, 6), Ok(None)));
        let retention_s = wanted.attributes.retention_s;
        assert_eq!(group.settings.retain_unsettled, retention_s.is_none());
        assert_eq!(topic.overrides["retention.ms"], format!("{}000", retention_s.unwrap_or(300)));
        assert!(group.tracked.keys().eq([&topic.id]));
    }
}

#[test]
fn of_two_requests_that_race_or_one_that_is_repeated_only_the_first_counts() {
    let mut cluster = Cluster::of(1);
    let [first, second] = [plain(), redriving()].map(|it| cluster.creation(QUEUE, &it).unwrap());
    cluster.apply(first.clone()).unwrap();
    let change = cluster.change(&retaining(60)).unwrap();
    let outdated = [cluster.change(&redriving()).unwrap(), cluster.deletion(QUEUE).unwrap()];
    cluster.apply(change.clone()).unwrap();
    for command in [first, second, change].into_iter().chain(outdated) {
        assert_eq!(code(cluster.apply(command)), ErrorCode::DuplicateResource);
    }
    assert_eq!(cluster.definition(), retaining(60));
}

#[test]
fn a_request_for_a_deleted_queue_spares_the_next_of_its_name() {
    let mut cluster = Cluster::with_queue(&plain());
    let (change, deletion) = (cluster.change(&redriving()).unwrap(), cluster.deletion(QUEUE));
    let deletion = deletion.unwrap();
    for _ in 0..2 {
        cluster.apply(deletion.clone()).unwrap();
        assert!(cluster.group(QUEUE).is_none() && cluster.topic(QUEUE).is_none());
    }
    assert_eq!(code(cluster.apply(change.clone())), ErrorCode::DuplicateResource);
    cluster.apply(cluster.creation(QUEUE, &plain()).unwrap()).unwrap();
    for command in [change, deletion] {
        assert_eq!(code(cluster.apply(command)), ErrorCode::DuplicateResource);
    }
}

#[test]
fn a_queue_takes_neither_a_topic_nor_a_share_group_that_came_first() {
    let mut cluster = Cluster::of(1);
    let [on_topic, on_group] = ["orders", QUEUE].map(|it| cluster.creation(it, &plain()).unwrap());
    cluster.declare_group(billing(&["other"], &[])).unwrap();
    cluster.create("orders", 1).unwrap();
    assert_eq!(code(cluster.apply(on_topic)), ErrorCode::TopicAlreadyExists);
    assert_eq!(code(cluster.creation("orders", &plain())), ErrorCode::TopicAlreadyExists);
    assert_eq!(code(cluster.apply(on_group)), ErrorCode::DuplicateResource);
}

#[test]
fn a_queue_on_dead_letters_owns_their_topic_unless_that_is_declared() {
    let mut cluster = Cluster::with_queue(&redriving());
    cluster.create("failed", 1).unwrap();
    cluster.apply(cluster.creation("failed", &retaining(60)).unwrap()).unwrap();
    assert_eq!(cluster.topic("failed").unwrap().overrides["retention.ms"], "60000");
    cluster.apply(cluster.deletion("failed").unwrap()).unwrap();
    assert_eq!(cluster.topic("failed"), None);

    cluster.declare(TopicDeclaration { name: "failed".into(), ..orders() }).unwrap();
    assert_eq!(code(cluster.creation("failed", &retaining(60))), ErrorCode::PolicyViolation);
    cluster.apply(cluster.creation("failed", &plain()).unwrap()).unwrap();
    let topic = cluster.topic("failed").unwrap().clone();
    let start = cluster.group("failed").unwrap().tracked[&topic.id].start;
    assert_eq!(start, StartFrom::Earliest);
    cluster.apply(cluster.deletion("failed").unwrap()).unwrap();
    assert_eq!(cluster.topic("failed"), Some(&topic));
}

#[test]
fn a_queue_on_a_declared_groups_letters_takes_neither_them_nor_their_retention() {
    let mut cluster = Cluster::of(1);
    let settings = [("errors.deadletterqueue.topic.name", "failed")];
    cluster.declare_group(billing(&["orders"], &settings)).unwrap();
    let settings = overrides(&[("retention.ms", "86400000")]);
    let topic = NewTopic { name: "failed".into(), settings, ..Default::default() };
    cluster.apply(cluster.plan_topic(topic, &cluster.surroundings()).unwrap()).unwrap();
    let topic = cluster.topic("failed").unwrap().clone();
    cluster.apply(cluster.creation("failed", &plain()).unwrap()).unwrap();
    cluster.apply(cluster.deletion("failed").unwrap()).unwrap();
    assert_eq!(cluster.topic("failed"), Some(&topic));
}

#[test]
fn a_resource_that_takes_a_queue_over_ends_only_its_default_retention() {
    for (queue, kept) in [(plain(), None), (retaining(60), Some("60000"))] {
        let mut cluster = Cluster::with_queue(&queue);
        cluster.declare_group(billing(&[QUEUE], &[])).unwrap();
        let retention = cluster.topic(QUEUE).unwrap().overrides.get("retention.ms");
        assert_eq!(retention.map(String::as_str), kept);
    }
}

#[test]
fn a_resource_takes_a_queue_over_with_its_messages() {
    let mut cluster = Cluster::with_queue(&retaining(60));
    assert_eq!(code(cluster.check_group_deletion(QUEUE, None)), ErrorCode::PolicyViolation);
    let tracked = cluster.group(QUEUE).unwrap().tracked.clone();
    let outdated = [cluster.change(&plain()).unwrap(), cluster.deletion(QUEUE).unwrap()];
    cluster.declare_group(billing(&[QUEUE], &[])).unwrap();
    let group = cluster.group(QUEUE).unwrap();
    assert_eq!((&group.sqs, &group.overrides, &group.tracked), (&None, &overrides(&[]), &tracked));
    for command in outdated {
        assert_eq!(code(cluster.apply(command)), ErrorCode::DuplicateResource);
    }
    assert_eq!(code(cluster.change(&redriving())), ErrorCode::PolicyViolation);
    assert_eq!(code(cluster.deletion(QUEUE)), ErrorCode::PolicyViolation);
}

#[test]
fn a_deletion_spares_a_topic_that_others_have_come_to_need() {
    let needs: [fn(&mut Cluster); 2] = [Cluster::declare_its_topic, |cluster| {
        let reader = GroupDeclaration { id: "audit".into(), ..billing(&[QUEUE], &[]) };
        cluster.declare_group(reader).unwrap();
    }];
    for (need, is_race) in needs.into_iter().flat_map(|need| [(need, false), (need, true)]) {
        let mut cluster = Cluster::with_queue(&plain());
        let early = cluster.deletion(QUEUE).unwrap();
        need(&mut cluster);
        cluster.apply(if is_race { early } else { cluster.deletion(QUEUE).unwrap() }).unwrap();
        assert!(cluster.group(QUEUE).is_none());
        assert!(!cluster.topic(QUEUE).unwrap().overrides.contains_key("retention.ms"));
    }
}

#[test]
fn the_retention_of_a_topic_that_is_declared_meanwhile_stays() {
    let mut cluster = Cluster::with_queue(&plain());
    let early = cluster.change(&retaining(60)).unwrap();
    cluster.declare_its_topic();
    assert_eq!(code(cluster.apply(early)), ErrorCode::DuplicateResource);
    assert_eq!(code(cluster.change(&retaining(60))), ErrorCode::PolicyViolation);
}

#[test]
fn the_first_receipt_key_stays() {
    let mut cluster = Cluster::of(1);
    for offer in [1, 2].map(|byte| cluster.plan_receipt_key([byte; 32]).unwrap().unwrap()) {
        cluster.apply(offer).unwrap();
    }
    assert_eq!(cluster.receipt_key().unwrap().bytes, [1; 32]);
}

#[test]
fn a_move_task_runs_alone_stays_ended_and_goes_with_its_queue() {
    let mut cluster = Cluster::with_queue(&plain());
    let progress = |moved| MoveTask { moved, ..task(1, QUEUE) };
    for moved in [0, 5, 0] {
        cluster.put_task(progress(moved)).unwrap();
    }
    assert_eq!(code(cluster.put_task(task(2, QUEUE))), ErrorCode::InvalidRequest);
    cluster.put_task(completed(progress(3))).unwrap();
    cluster.put_task(progress(4)).unwrap();
    assert!(cluster.move_tasks().of(QUEUE).eq([&completed(progress(5))]));
    cluster.apply(cluster.deletion(QUEUE).unwrap()).unwrap();
    for late in [progress(6), task(2, QUEUE)] {
        assert_eq!(code(cluster.put_task(late)), ErrorCode::InvalidRequest);
    }
    cluster.apply(cluster.creation(QUEUE, &plain()).unwrap()).unwrap();
    cluster.put_task(progress(6)).unwrap();
    assert_eq!(cluster.move_tasks().of(QUEUE).count(), 0);
}

#[test]
fn move_tasks_are_bounded() {
    // Without the checks of each step, which would take long.
    let Cluster(mut metadata) = Cluster::of(1);
    let mut apply = |plan: &dyn Fn(&Metadata) -> Result<Option<Command>, Refusal>| {
        metadata.apply(metadata.index() + 1, plan(&metadata)?.unwrap())
    };
    let sources = Vec::from_iter((0..=MAX_RUNNING_MOVE_TASKS).map(|n| format!("q{n}")));
    for id in &sources {
        let group = || GroupDeclaration { id: id.clone(), ..billing(&[], &[]) };
        apply(&|metadata| metadata.plan_group_declaration(group(), 0)).unwrap();
    }
    let mut put = |task: MoveTask| apply(&|it| it.plan_move_task(task.clone()).map(Some));
    let ended = sources.iter().cycle().take(MAX_MOVE_TASKS).chain([&sources[0]; 20]);
    for (id, source) in (1_000..).zip(ended) {
        put(task(id, source)).unwrap();
        put(completed(task(id, source))).unwrap();
    }
    let started = (0..).zip(&sources).filter(|&(id, source)| put(task(id, source)).is_ok());
    assert_eq!(started.count(), MAX_RUNNING_MOVE_TASKS);
    let kept = Vec::from_iter(sources.iter().map(|it| metadata.move_tasks().of(it).count()));
    assert_eq!((kept.iter().sum(), kept.iter().max()), (MAX_MOVE_TASKS, Some(&10)));
}

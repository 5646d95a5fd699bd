import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.connect.mirror.DefaultTopicFilter;
import org.apache.kafka.connect.mirror.IdentityReplicationPolicy;

/**
 * Checks that MirrorMaker has caught up, and finds where groups stand in its copy, by comparing
 * records. It changes neither cluster. See docs/migrating.md.
 */
public final class Cutover {
    private static final String LEAVE = "--leave=";
    private final Side source;
    private final Side copy;

    private Cutover(Side source, Side copy) {
        this.source = source;
        this.copy = copy;
    }

    public static void main(String[] arguments) throws InterruptedException {
        if (arguments.length == 0) {
            System.err.println("usage: Cutover.java MM2_PROPERTIES [--leave=TOPIC]... [GROUP]...");
            System.exit(2);
        }
        try (var input = Files.newInputStream(Path.of(arguments[0]))) {
            var file = new Properties();
            file.load(input);
            var groups = new ArrayList<String>();
            var left = new HashSet<String>();
            for (String word : List.of(arguments).subList(1, arguments.length)) {
                if (word.startsWith(LEAVE)) {
                    left.add(word.substring(LEAVE.length()));
                } else {
                    groups.add(word);
                }
            }
            run(file, groups, left);
        } catch (NotReady notReady) {
            System.err.println(notReady.getMessage());
            System.exit(1);
        } catch (IOException | ExecutionException | KafkaException failure) {
            System.err.println(failure);
            System.exit(1);
        }
    }

    private static void run(Properties file, List<String> groups, Set<String> left)
            throws NotReady, IOException, ExecutionException, InterruptedException {
        try (var source = new Side(under(file, "old."));
                var copy = new Side(under(file, "new."))) {
            var cutover = new Cutover(source, copy);
            List<TopicPartition> partitions = cutover.mirrored(file);
            for (TopicPartition partition : partitions) {
                if (left.contains(partition.topic())) {
                    throw new NotReady(LEAVE + partition.topic() + " names a copied topic.");
                }
            }
            cutover.checkCaughtUp(partitions);
            // No file is written unless every group can move.
            var files = new HashMap<Path, List<String>>();
            for (String group : groups) {
                files.put(Path.of(group + ".csv"), cutover.positions(group, partitions, left));
            }
            for (var each : files.entrySet()) {
                Files.write(each.getKey(), each.getValue());
            }
            System.out.printf("All %d partitions are copied.%n", partitions.size());
        }
    }

    /** The settings that start with a prefix, without it. */
    private static Map<String, String> under(Properties file, String prefix) {
        var found = new HashMap<String, String>();
        for (String name : file.stringPropertyNames()) {
            if (name.startsWith(prefix)) {
                found.put(name.substring(prefix.length()), file.getProperty(name));
            }
        }
        return found;
    }

    /** The partitions that MirrorMaker is to copy, by its own rules. */
    private List<TopicPartition> mirrored(Properties file) throws NotReady {
        var flow = under(file, "");
        flow.putAll(under(file, "old->new."));
        var filter = new DefaultTopicFilter();
        filter.configure(flow);
        var policy = new IdentityReplicationPolicy();
        List<TopicPartition> partitions = source.partitions().stream()
                .filter(each -> filter.shouldReplicateTopic(each.topic()))
                .filter(each -> !policy.isInternalTopic(each.topic()))
                .filter(each -> !policy.isHeartbeatsTopic(each.topic()))
                .toList();
        if (partitions.isEmpty()) {
            throw new NotReady("No topic of the old cluster matches `topics`.");
        }
        return partitions;
    }

    private void checkCaughtUp(List<TopicPartition> partitions)
            throws NotReady, ExecutionException, InterruptedException {
        var existing = new HashSet<>(copy.partitions());
        var faults = new ArrayList<String>();
        for (TopicPartition partition : partitions) {
            if (!existing.contains(partition)) {
                faults.add(partition + " is missing in the new cluster.");
            } else if (source.hasOpenTransaction(partition)) {
                faults.add(partition + " has an open transaction.");
            } else if (!endsAlike(partition)) {
                faults.add(partition + " ends in another record in the new cluster.");
            }
        }
        if (!faults.isEmpty()) {
            throw new NotReady(String.join("\n", faults));
        }
    }

    /** Retention may have emptied the source since it was copied. */
    private boolean endsAlike(TopicPartition partition) {
        var last = source.last(partition);
        return last == null || same(last, copy.last(partition));
    }

    /** Lines of topic, partition and offset, as Kafka's tools take them with --from-file. */
    private List<String> positions(String group, List<TopicPartition> mirrored, Set<String> left)
            throws NotReady, ExecutionException, InterruptedException {
        var described = source.admin.describeConsumerGroups(List.of(group)).all().get();
        if (!described.get(group).members().isEmpty()) {
            throw new NotReady(group + " still has members in the old cluster.");
        }
        var committed =
                source.admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        var topics = new HashSet<String>();
        committed.keySet().forEach(partition -> topics.add(partition.topic()));
        topics.removeAll(left);
        var lines = new ArrayList<String>();
        var faults = new ArrayList<String>();
        for (TopicPartition partition : source.partitions()) {
            if (!topics.contains(partition.topic())) {
                continue;
            }
            // Without a line, a partition that has no commit might start at its end.
            var commit = committed.get(partition);
            long from = commit == null ? source.start(partition) : commit.offset();
            String name = group + ", " + partition + (commit == null ? " (never committed)" : "");
            if (mirrored.contains(partition)) {
                long offset = position(name, partition, from);
                lines.add(partition.topic() + "," + partition.partition() + "," + offset);
            } else if (source.read(partition, from).next() != null) {
                faults.add(name + ": the backlog is not copied. Add the topic to `topics`, or pass "
                        + LEAVE + partition.topic() + " to leave it behind.");
            }
        }
        if (!faults.isEmpty()) {
            throw new NotReady(String.join("\n", faults));
        }
        if (lines.isEmpty()) {
            throw new NotReady(group + " has no offset in the mirrored topics.");
        }
        return lines;
    }

    /** A backlog of n records is the copy's last n, unless one side has more of them. */
    private long position(String name, TopicPartition partition, long committed)
            throws NotReady, ExecutionException, InterruptedException {
        long backlog = 0;
        long oldest = Long.MAX_VALUE;
        var counted = source.read(partition, committed);
        for (var record = counted.next(); record != null; record = counted.next()) {
            backlog++;
            oldest = Math.min(oldest, record.timestamp());
        }
        long offset = copy.end(partition) - backlog;
        if (backlog == 0 || same(source.read(partition, committed), copy.read(partition, offset))) {
            System.out.printf("%s: a backlog of %d, exact%n", name, backlog);
            return offset;
        }
        // No record of the backlog lies before the first that is as new as its oldest.
        var found = copy.consumer.offsetsForTimes(Map.of(partition, oldest)).get(partition);
        if (found == null || lacksRecords(partition, committed, found.offset())) {
            throw new NotReady(name + ": the new cluster lacks records of the backlog. Its"
                    + " retention.ms or retention.bytes may have dropped them. Consume the backlog"
                    + " in the old cluster, or raise the retention and copy again from the start.");
        }
        System.out.printf(
                "%s: a backlog of %d, by time, so some records may repeat%n", name, backlog);
        return found.offset();
    }

    /** Whether the copy, from `offset` on, lost part of the backlog other than by compaction. */
    private boolean lacksRecords(TopicPartition partition, long committed, long offset)
            throws ExecutionException, InterruptedException {
        if (isSubsequence(source.read(partition, committed), copy.read(partition, offset))) {
            return false;
        }
        String policy = copy.cleanupPolicy(partition.topic());
        if (!policy.contains("compact")) {
            return true;
        }
        // Compaction explains the gaps, unless retention has cut the log as far as the backlog.
        long start = copy.start(partition);
        if (!policy.contains("delete") || start == 0) {
            return false;
        }
        var first = copy.read(partition, start).next();
        var wanted = source.read(partition, committed).next();
        return first == null || (first.offset() >= offset && !same(first, wanted));
    }

    private static boolean isSubsequence(Reader part, Reader whole) {
        var wanted = part.next();
        for (var record = whole.next(); wanted != null && record != null; record = whole.next()) {
            if (same(wanted, record)) {
                wanted = part.next();
            }
        }
        return wanted == null;
    }

    private static boolean same(Reader ours, Reader theirs) {
        for (var record = ours.next(); record != null; record = ours.next()) {
            if (!same(record, theirs.next())) {
                return false;
            }
        }
        return theirs.next() == null;
    }

    private static boolean same(
            ConsumerRecord<byte[], byte[]> a, ConsumerRecord<byte[], byte[]> b) {
        return b != null
                && a.timestamp() == b.timestamp()
                && Arrays.equals(a.key(), b.key())
                && Arrays.equals(a.value(), b.value())
                && a.headers().equals(b.headers());
    }

    /** One cluster, with the address and login that MirrorMaker has for it. */
    private static final class Side implements AutoCloseable {
        final Admin admin;
        final KafkaConsumer<byte[], byte[]> consumer;

        Side(Map<String, String> given) {
            var settings = new HashMap<String, Object>(given);
            admin = Admin.create(settings);
            settings.put("isolation.level", "read_committed");
            settings.put("auto.offset.reset", "earliest");
            // A fetch that waits at the end of one partition holds up the next partition's.
            settings.put("fetch.max.wait.ms", "10");
            var bytes = new ByteArrayDeserializer();
            consumer = new KafkaConsumer<>(settings, bytes, bytes);
        }

        List<TopicPartition> partitions() {
            return consumer.listTopics().values().stream()
                    .flatMap(List::stream)
                    .map(each -> new TopicPartition(each.topic(), each.partition()))
                    .sorted(Comparator.comparing(TopicPartition::topic)
                            .thenComparing(TopicPartition::partition))
                    .toList();
        }

        String cleanupPolicy(String topic) throws ExecutionException, InterruptedException {
            var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
            var settings = admin.describeConfigs(List.of(resource)).all().get().get(resource);
            return settings.get("cleanup.policy").value();
        }

        long start(TopicPartition partition) {
            return consumer.beginningOffsets(List.of(partition)).get(partition);
        }

        /** Where committed records end. */
        long end(TopicPartition partition) {
            return consumer.endOffsets(List.of(partition)).get(partition);
        }

        boolean hasOpenTransaction(TopicPartition partition)
                throws ExecutionException, InterruptedException {
            var ends = admin.listOffsets(Map.of(partition, OffsetSpec.latest()));
            return ends.partitionResult(partition).get().offset() > end(partition);
        }

        /** The last committed record, or null. Markers and aborted records may follow it. */
        ConsumerRecord<byte[], byte[]> last(TopicPartition partition) {
            long start = start(partition);
            ConsumerRecord<byte[], byte[]> last = null;
            long from = end(partition);
            for (long step = 16; last == null && from > start; step *= 4) {
                from = Math.max(start, from - step);
                Reader reader = read(partition, from);
                for (var record = reader.next(); record != null; record = reader.next()) {
                    last = record;
                }
            }
            return last;
        }

        /** It ends this cluster's previous reader. */
        Reader read(TopicPartition partition, long from) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, Math.max(0, from));
            return new Reader(consumer, partition, end(partition));
        }

        @Override
        public void close() {
            consumer.close();
            admin.close();
        }
    }

    private static final class Reader {
        private static final Duration PATIENCE = Duration.ofMinutes(1);
        private final KafkaConsumer<byte[], byte[]> consumer;
        private final TopicPartition partition;
        private final long end;
        private Iterator<ConsumerRecord<byte[], byte[]>> fetched = Collections.emptyIterator();

        Reader(KafkaConsumer<byte[], byte[]> consumer, TopicPartition partition, long end) {
            this.consumer = consumer;
            this.partition = partition;
            this.end = end;
        }

        /** Null at the end. */
        ConsumerRecord<byte[], byte[]> next() {
            while (!fetched.hasNext() && consumer.position(partition) < end) {
                long before = consumer.position(partition);
                fetched = consumer.poll(PATIENCE).iterator();
                if (!fetched.hasNext() && consumer.position(partition) == before) {
                    throw new KafkaException(partition + " does not answer");
                }
            }
            return fetched.hasNext() ? fetched.next() : null;
        }
    }

    private static final class NotReady extends Exception {
        private static final long serialVersionUID = 1;

        NotReady(String message) {
            super(message);
        }
    }
}

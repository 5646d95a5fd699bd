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
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.connect.mirror.DefaultTopicFilter;
import org.apache.kafka.connect.mirror.IdentityReplicationPolicy;

/**
 * Checks that MirrorMaker has caught up, and finds where groups stand in its copy, by comparing
 * records. It changes neither cluster. See docs/migrating.md.
 */
public final class Cutover {
    private final Side source;
    private final Side copy;

    private Cutover(Side source, Side copy) {
        this.source = source;
        this.copy = copy;
    }

    public static void main(String[] arguments) throws InterruptedException {
        if (arguments.length == 0) {
            System.err.println("usage: Cutover.java MM2_PROPERTIES [GROUP]...");
            System.exit(2);
        }
        try (var input = Files.newInputStream(Path.of(arguments[0]))) {
            var file = new Properties();
            file.load(input);
            run(file, List.of(arguments).subList(1, arguments.length));
        } catch (NotReady notReady) {
            System.err.println(notReady.getMessage());
            System.exit(1);
        } catch (IOException | ExecutionException | KafkaException failure) {
            System.err.println(failure);
            System.exit(1);
        }
    }

    private static void run(Properties file, List<String> groups)
            throws NotReady, IOException, ExecutionException, InterruptedException {
        try (var source = new Side(under(file, "old."));
                var copy = new Side(under(file, "new."))) {
            var cutover = new Cutover(source, copy);
            List<TopicPartition> partitions = cutover.mirrored(file);
            cutover.checkCaughtUp(partitions);
            System.out.printf("All %d partitions are copied.%n", partitions.size());
            for (String group : groups) {
                Files.write(Path.of(group + ".csv"), cutover.positions(group, partitions));
            }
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
    private List<String> positions(String group, List<TopicPartition> partitions)
            throws NotReady, ExecutionException, InterruptedException {
        var described = source.admin.describeConsumerGroups(List.of(group)).all().get();
        if (!described.get(group).members().isEmpty()) {
            throw new NotReady(group + " still has members in the old cluster.");
        }
        var committed =
                source.admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        var lines = new ArrayList<String>();
        for (TopicPartition partition : partitions) {
            if (committed.get(partition) != null) {
                long offset = position(group, partition, committed.get(partition).offset());
                lines.add(partition.topic() + "," + partition.partition() + "," + offset);
            }
        }
        if (lines.isEmpty()) {
            throw new NotReady(group + " has no offset in the mirrored topics.");
        }
        return lines;
    }

    /** A backlog of n records is the copy's last n, unless one side has more of them. */
    private long position(String group, TopicPartition partition, long committed) {
        long backlog = 0;
        long oldest = Long.MAX_VALUE;
        var counted = source.read(partition, committed);
        for (var record = counted.next(); record != null; record = counted.next()) {
            backlog++;
            oldest = Math.min(oldest, record.timestamp());
        }
        long offset = copy.end(partition) - backlog;
        if (backlog == 0 || same(source.read(partition, committed), copy.read(partition, offset))) {
            System.out.printf("%s, %s: a backlog of %d, exact%n", group, partition, backlog);
            return offset;
        }
        // No record of the backlog lies before the first that is as new as its oldest.
        offset = copy.consumer.offsetsForTimes(Map.of(partition, oldest)).get(partition).offset();
        System.out.printf("%s, %s: a backlog of %d, by time, so some records may repeat%n",
                group, partition, backlog);
        return offset;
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
            long start = consumer.beginningOffsets(List.of(partition)).get(partition);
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

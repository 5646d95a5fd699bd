import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Consumes, transforms and produces in transactions, on Java 4 or 3. ../README.md describes it. */
public final class Transformer {
    private final Driver driver;
    private final KafkaProducer<String, String> producer;
    private final KafkaConsumer<String, String> consumer;
    private final BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    private final Set<String> seen = new HashSet<>();

    private Transformer(Driver driver) {
        this.driver = driver;
        var writing = driver.clientSettings();
        writing.put("transactional.id", driver.text("id", null));
        producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer());
        var reading = driver.clientSettings();
        reading.put("group.id", driver.text("group", null));
        reading.put("isolation.level", "read_committed");
        reading.put("enable.auto.commit", false);
        reading.put("auto.offset.reset", "earliest");
        consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
    }

    public static void main(String[] words) throws IOException {
        var transformer = new Transformer(new Driver(words));
        try {
            transformer.run();
        } catch (KafkaException error) {
            transformer.report("fatal", error, error.getCause());
            transformer.consumer.close();
            System.exit(0);
        }
    }

    private void run() throws IOException {
        producer.initTransactions();
        report("ready");
        consumer.subscribe(List.of(driver.text("from", null)));
        for (int number = 0; ; ) {
            var records = consumer.poll(Duration.ofSeconds(1));
            if (!records.isEmpty()) {
                transact(driver.text("name", null) + "-" + number++, records);
            }
        }
    }

    private void transact(String name, ConsumerRecords<String, String> records) throws IOException {
        Set<String> actions = new HashSet<>();
        Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
        try {
            producer.beginTransaction();
            for (var record : records) {
                String[] job = record.value().split(" ");
                if (seen.add(job[0])) {
                    actions.add(job[1]);
                }
                producer.send(new ProducerRecord<>(driver.text("to", null), record.partition(), null, job[0] + " " + name));
                offsets.put(new TopicPartition(record.topic(), record.partition()), new OffsetAndMetadata(record.offset() + 1));
            }
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            // Or an abort would drop the records before a broker had them.
            producer.flush();
            if (actions.contains("hold")) {
                report("holding", name);
                input.readLine();
            }
            if (actions.contains("hold") || !actions.contains("abort")) {
                report("committing", name);
                producer.commitTransaction();
                report("committed", name);
                return;
            }
        } catch (KafkaException error) {
            // If it is fatal, the abort throws it again.
            report("failed", name, error, error.getCause());
        }
        producer.abortTransaction();
        report("aborted", name);
        rewind();
    }

    /** Asks the broker, so that an aborted offset which it had kept would show as a gap. */
    private void rewind() {
        var committed = consumer.committed(consumer.assignment());
        for (var partition : consumer.assignment()) {
            var offset = committed.get(partition);
            consumer.seek(partition, offset == null ? 0 : offset.offset());
        }
    }

    private void report(String event, Object... fields) {
        driver.report(event, fields);
        driver.flush();
    }
}

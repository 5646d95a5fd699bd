import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes the jobs on standard input. Java's producer is idempotent by default. */
public final class JobProducer {
    private JobProducer() {}

    public static void main(String[] words) throws IOException {
        Driver driver = new Driver(words);
        var text = new StringSerializer();
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
                var producer = new KafkaProducer<>(driver.clientSettings(), text, text)) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] job = line.split(" ");
                producer.send(record(driver, job), (written, error) -> {
                    if (error == null) {
                        driver.report("sent", job[0], written.topic(), written.partition(), written.offset());
                    } else {
                        driver.report("unsent", job[0], error);
                    }
                    driver.flush();
                });
            }
        }
    }

    private static ProducerRecord<String, String> record(Driver driver, String[] job) {
        String value = job[0] + " " + job[1] + " ";
        var record = new ProducerRecord<>(
                driver.text("topic", null),
                job[2].equals("-") ? null : Integer.valueOf(job[2]),
                job[3].equals("-") ? null : job[3],
                value + "x".repeat(Math.max(0, driver.number("size", 0) - value.length())));
        for (int i = 4; i < job.length; i++) {
            String[] header = job[i].split("=", 2);
            record.headers().add(header[0], header[1].getBytes(StandardCharsets.UTF_8));
        }
        return record;
    }
}

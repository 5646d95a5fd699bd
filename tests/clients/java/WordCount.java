import java.io.IOException;
import java.io.OutputStream;
import java.util.List;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;

/** Counts words with Kafka Streams. ../README.md describes it. */
public final class WordCount {
    private WordCount() {}

    public static void main(String[] words) throws IOException {
        var driver = new Driver(words);
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream(driver.text("from", null), Consumed.with(text, text))
                .flatMapValues(job -> List.of(job.split(" ")[1].split(",")))
                .groupBy((key, word) -> word, Grouped.with("words", text, text))
                .count(Materialized.as("counts"))
                .toStream()
                .mapValues((word, count) -> word + " " + count)
                .to(driver.text("to", null), Produced.with(text, text));

        try (var streams = new KafkaStreams(builder.build(), new StreamsConfig(driver.clientSettings()))) {
            streams.setUncaughtExceptionHandler(error -> {
                driver.report("fatal", error, error.getCause());
                driver.flush();
                return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            streams.start();
            System.in.transferTo(OutputStream.nullOutputStream());
        }
    }
}

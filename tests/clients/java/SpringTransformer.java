import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashSet;
import java.util.Set;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.TopicBuilder;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaAdmin;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.core.ProducerFactory;
import org.springframework.kafka.transaction.KafkaTransactionManager;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;

/** Transformer as a Spring application, with a transaction for each record. It makes the topic that it writes. */
@Configuration(proxyBeanMethods = false)
@EnableKafka
public class SpringTransformer {
    private static Driver driver;

    public static void main(String[] words) {
        // Spring's log would otherwise mix with the report.
        System.setOut(System.err);
        driver = new Driver(words);
        new AnnotationConfigApplicationContext(SpringTransformer.class);
        report("ready");
    }

    @Bean
    KafkaAdmin admin() {
        var admin = new KafkaAdmin(driver.clientSettings());
        admin.setFatalIfBrokerNotAvailable(true);
        return admin;
    }

    @Bean
    NewTopic output() {
        return TopicBuilder.name(driver.text("to", null))
                .partitions(driver.number("partitions", 1))
                .config("retention.ms", "86400000")
                .build();
    }

    @Bean
    ProducerFactory<String, String> producers() {
        var factory = new DefaultKafkaProducerFactory<>(driver.clientSettings(), new StringSerializer(), new StringSerializer());
        factory.setTransactionIdPrefix(driver.text("id", null));
        return factory;
    }

    @Bean
    KafkaTemplate<String, String> template(ProducerFactory<String, String> producers) {
        return new KafkaTemplate<>(producers);
    }

    @Bean
    KafkaTransactionManager<String, String> transactions(ProducerFactory<String, String> producers, Listener listener) {
        var manager = new KafkaTransactionManager<>(producers);
        manager.addListener(listener);
        return manager;
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(
            KafkaTransactionManager<String, String> transactions) {
        var settings = driver.clientSettings();
        settings.put("group.id", driver.text("group", null));
        settings.put("isolation.level", "read_committed");
        settings.put("auto.offset.reset", "earliest");
        var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
        factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(settings, new StringDeserializer(), new StringDeserializer()));
        factory.getContainerProperties().setKafkaAwareTransactionManager(transactions);
        return factory;
    }

    @Bean
    String inputTopic() {
        return driver.text("from", null);
    }

    @Bean
    Listener listener(KafkaTemplate<String, String> template) {
        return new Listener(template);
    }

    /** The container's one thread makes every call. */
    public static final class Listener implements TransactionExecutionListener {
        private final KafkaTemplate<String, String> template;
        private final BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        private final Set<String> seen = new HashSet<>();
        private int begun;
        private String name;

        Listener(KafkaTemplate<String, String> template) {
            this.template = template;
        }

        @KafkaListener(topics = "#{@inputTopic}")
        public void transform(ConsumerRecord<String, String> record) throws IOException {
            String[] job = record.value().split(" ");
            String action = seen.add(job[0]) ? job[1] : "commit";
            template.send(driver.text("to", null), record.partition(), null, job[0] + " " + name).join();
            if (action.equals("abort")) {
                throw new IllegalStateException(job[0] + " asks for a rollback");
            }
            if (action.equals("hold")) {
                report("holding", name);
                input.readLine();
            }
        }

        @Override
        public void beforeBegin(TransactionExecution transaction) {
            name = driver.text("name", null) + "-" + begun++;
        }

        @Override
        public void beforeCommit(TransactionExecution transaction) {
            report("committing", name);
        }

        @Override
        public void afterCommit(TransactionExecution transaction, Throwable failure) {
            ended("committed", failure);
        }

        @Override
        public void afterRollback(TransactionExecution transaction, Throwable failure) {
            ended("aborted", failure);
        }

        private void ended(String outcome, Throwable failure) {
            if (failure == null) {
                report(outcome, name);
            } else {
                report("fatal", failure, failure.getCause());
            }
        }
    }

    private static void report(String event, Object... fields) {
        driver.report(event, fields);
        driver.flush();
    }
}

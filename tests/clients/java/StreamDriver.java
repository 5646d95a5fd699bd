import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Drives the Java client by the commands of ../README.md. It uses only calls
 * that kafka-clients 3.9 has too, so one class serves both versions.
 */
public final class StreamDriver {
  private record Member(Thread thread, AtomicBoolean leaving) {}

  private final String bootstrap;
  private final String protocol;
  private final Admin admin;
  private final KafkaProducer<String, String> producer;
  private final Map<String, Member> members = new HashMap<>();

  private StreamDriver(String bootstrap, String protocol, String codec) {
    this.bootstrap = bootstrap;
    this.protocol = protocol;
    admin = Admin.create(Map.<String, Object>of("bootstrap.servers", bootstrap));
    producer = producer("compression.type", codec);
  }

  public static void main(String[] args) throws IOException {
    var driver = new StreamDriver(args[0], args[1], args[2]);
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      try {
        System.out.println("ok " + driver.run(line.split(" ")));
      } catch (Exception failure) {
        System.out.println("error " + failure);
      }
    }
    System.exit(0);
  }

  private String run(String[] words) throws Exception {
    String name = words[1];
    switch (words[0]) {
      case "create" -> {
        var topic = new NewTopic(name, Integer.parseInt(words[2]), Short.parseShort(words[3]));
        admin.createTopics(List.of(topic.configs(Map.of(words[4], words[5])))).all().get();
      }
      case "describe" -> {
        var topic = admin.describeTopics(List.of(name)).allTopicNames().get().get(name);
        return topic.partitions().size() + " " + topic.partitions().get(0).replicas().size();
      }
      case "setting" -> {
        var topic = new ConfigResource(ConfigResource.Type.TOPIC, name);
        return admin.describeConfigs(List.of(topic)).all().get().get(topic).get(words[2]).value();
      }
      case "delete-topic" -> admin.deleteTopics(List.of(name)).all().get();
      case "send" ->
          send(
              name,
              Integer.parseInt(words[2]),
              Integer.parseInt(words[3]),
              Integer.parseInt(words[4]));
      case "transact" -> {
        var transactional = producer("transactional.id", name);
        try {
          transactional.initTransactions();
        } finally {
          transactional.close(Duration.ZERO);
        }
      }
      case "join" -> {
        var leaving = new AtomicBoolean();
        var thread = new Thread(() -> consume(name, words[2], words[3], leaving));
        members.put(name, new Member(thread, leaving));
        thread.start();
      }
      case "leave" -> {
        var member = members.remove(name);
        member.leaving().set(true);
        member.thread().join();
      }
      case "group" -> {
        var group = admin.describeConsumerGroups(List.of(name)).all().get().get(name);
        return Integer.toString(group.members().size());
      }
      case "committed" -> {
        var offsets = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
        return offsets.entrySet().stream()
            .sorted(Comparator.comparingInt(entry -> entry.getKey().partition()))
            .map(entry -> Long.toString(entry.getValue().offset()))
            .collect(Collectors.joining(" "));
      }
      case "delete-group" -> admin.deleteConsumerGroups(List.of(name)).all().get();
      default -> throw new IllegalArgumentException("unknown command " + words[0]);
    }
    return "";
  }

  private KafkaProducer<String, String> producer(String setting, String value) {
    return new KafkaProducer<>(
        Map.<String, Object>of("bootstrap.servers", bootstrap, setting, value),
        new StringSerializer(),
        new StringSerializer());
  }

  private void send(String topic, int partitions, int first, int count) {
    for (int n = first; n < first + count; n++) {
      String number = Integer.toString(n);
      var record = new ProducerRecord<>(topic, n % partitions, number, number.repeat(40));
      record.headers().add("topic", topic.getBytes(UTF_8));
      producer.send(
          record,
          (place, failure) ->
              System.out.println(
                  failure == null
                      ? "written " + place.partition() + " " + place.offset() + " " + number
                      : "failed " + failure));
    }
  }

  private void consume(String member, String topic, String group, AtomicBoolean leaving) {
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", bootstrap);
    config.put("group.id", group);
    config.put("auto.offset.reset", "earliest");
    config.put("group.protocol", protocol.equals("consumer") ? "consumer" : "classic");
    if (protocol.equals("cooperative")) {
      config.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
    }
    try (var consumer =
        new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(topic));
      while (!leaving.get()) {
        for (var record : consumer.poll(Duration.ofMillis(200))) {
          String header = new String(record.headers().lastHeader("topic").value(), UTF_8);
          String place = record.partition() + " " + record.offset();
          System.out.println(
              String.join(" ", "read", member, place, record.key(), header, record.value()));
        }
      }
    } catch (RuntimeException failure) {
      System.out.println("failed " + failure);
    }
  }
}

package main

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"
)

type saramaClient struct {
	brokers  []string
	producer sarama.AsyncProducer
	admin    sarama.ClusterAdmin
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	// sarama chooses its request versions by this setting, so these are Kafka 2.8's.
	config.Version = sarama.V2_8_0_0
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	// The default, three tries within 300 ms, is over before any broker has elected a leader.
	config.Producer.Retry.Max = 600
	config.Net.MaxOpenRequests = 1
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return config
}

func newSarama(brokers []string, _, codec string) (client, error) {
	config := saramaConfig()
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return nil, err
	}
	producer, err := sarama.NewAsyncProducer(brokers, config)
	if err != nil {
		return nil, err
	}
	go func() {
		for written := range producer.Successes() {
			fmt.Println("written", written.Partition, written.Offset, written.Key)
		}
	}()
	go func() {
		for err := range producer.Errors() {
			fmt.Println("failed", err)
		}
	}()
	admin, err := sarama.NewClusterAdmin(brokers, config)
	return saramaClient{brokers, producer, admin}, err
}

func (s saramaClient) create(topic string, partitions, replicas int, setting, value string) error {
	return s.admin.CreateTopic(topic, &sarama.TopicDetail{
		NumPartitions:     int32(partitions),
		ReplicationFactor: int16(replicas),
		ConfigEntries:     map[string]*string{setting: &value},
	}, false)
}

func (s saramaClient) describe(topic string) (int, int, error) {
	topics, err := s.admin.DescribeTopics([]string{topic})
	if err != nil {
		return 0, 0, err
	}
	if topics[0].Err != sarama.ErrNoError {
		return 0, 0, topics[0].Err
	}
	return len(topics[0].Partitions), len(topics[0].Partitions[0].Replicas), nil
}

func (s saramaClient) setting(topic, name string) (string, error) {
	resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{name}}
	entries, err := s.admin.DescribeConfig(resource)
	if err != nil {
		return "", err
	}
	return entries[0].Value, nil
}

func (s saramaClient) deleteTopic(topic string) error {
	return s.admin.DeleteTopic(topic)
}

func (s saramaClient) send(topic string, partition int32, number string) {
	s.producer.Input() <- &sarama.ProducerMessage{
		Topic:     topic,
		Partition: partition,
		Key:       sarama.StringEncoder(number),
		Value:     sarama.ByteEncoder(valueOf(number)),
		Headers:   []sarama.RecordHeader{{Key: []byte("topic"), Value: []byte(topic)}},
	}
}

func (s saramaClient) transact(id string) error {
	config := saramaConfig()
	config.Producer.Transaction.ID = id
	producer, err := sarama.NewAsyncProducer(s.brokers, config)
	if err != nil {
		return err
	}
	return producer.Close()
}

func (s saramaClient) consume(ctx context.Context, member, topic, group string) error {
	consumer, err := sarama.NewConsumerGroup(s.brokers, group, saramaConfig())
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := consumer.Consume(ctx, []string{topic}, saramaMember(member)); err != nil {
			fmt.Println("warning", err)
		}
	}
	return consumer.Close()
}

type saramaMember string

func (saramaMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for r := range claim.Messages() {
		reportRead(string(m), r.Partition, r.Offset, r.Key, r.Headers[0].Value, r.Value)
		session.MarkMessage(r, "")
	}
	return nil
}

func (s saramaClient) members(group string) (int, error) {
	groups, err := s.admin.DescribeConsumerGroups([]string{group})
	if err != nil {
		return 0, err
	}
	return len(groups[0].Members), nil
}

func (s saramaClient) committed(group, topic string, partitions int) ([]int64, error) {
	found, err := s.admin.ListConsumerGroupOffsets(group, nil)
	if err != nil {
		return nil, err
	}
	var offsets []int64
	for partition := range int32(partitions) {
		if block := found.GetBlock(topic, partition); block != nil {
			offsets = append(offsets, block.Offset)
		}
	}
	return offsets, nil
}

func (s saramaClient) deleteGroup(group string) error {
	return s.admin.DeleteConsumerGroup(group)
}

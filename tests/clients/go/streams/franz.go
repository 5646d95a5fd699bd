package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franz struct {
	seeds    kgo.Opt
	protocol string
	producer *kgo.Client
	admin    *kadm.Client
}

var franzCodecs = map[string]kgo.CompressionCodec{
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func newFranz(brokers []string, protocol, codec string) (client, error) {
	seeds := kgo.SeedBrokers(brokers...)
	producer, err := kgo.NewClient(seeds,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(franzCodecs[codec]))
	if err != nil {
		return nil, err
	}
	return franz{seeds, protocol, producer, kadm.NewClient(producer)}, nil
}

func (f franz) create(topic string, partitions, replicas int, setting, value string) error {
	settings := map[string]*string{setting: &value}
	_, err := f.admin.CreateTopic(context.Background(), int32(partitions), int16(replicas), settings, topic)
	return err
}

func (f franz) describe(topic string) (int, int, error) {
	topics, err := f.admin.ListTopics(context.Background(), topic)
	if err != nil {
		return 0, 0, err
	}
	partitions := topics[topic].Partitions
	return len(partitions), partitions.NumReplicas(), topics.Error()
}

func (f franz) setting(topic, name string) (string, error) {
	resources, err := f.admin.DescribeTopicConfigs(context.Background(), topic)
	if err != nil {
		return "", err
	}
	for _, config := range resources[0].Configs {
		if config.Key == name {
			return config.MaybeValue(), nil
		}
	}
	return "", fmt.Errorf("%s is not described: %v", name, resources[0].Err)
}

func (f franz) deleteTopic(topic string) error {
	_, err := f.admin.DeleteTopic(context.Background(), topic)
	return err
}

func (f franz) send(topic string, partition int32, number string) {
	record := &kgo.Record{
		Topic:     topic,
		Partition: partition,
		Key:       []byte(number),
		Value:     valueOf(number),
		Headers:   []kgo.RecordHeader{{Key: "topic", Value: []byte(topic)}},
	}
	f.producer.Produce(context.Background(), record, func(written *kgo.Record, err error) {
		if err != nil {
			fmt.Println("failed", err)
		} else {
			fmt.Println("written", written.Partition, written.Offset, number)
		}
	})
}

func (f franz) transact(id string) error {
	producer, err := kgo.NewClient(f.seeds, kgo.TransactionalID(id))
	if err != nil {
		return err
	}
	defer producer.Close()
	return producer.BeginTransaction()
}

func (f franz) consume(ctx context.Context, member, topic, group string) error {
	options := []kgo.Opt{f.seeds, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic)}
	if f.protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	consumer, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for ctx.Err() == nil {
		fetches := consumer.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) {
			reportRead(member, r.Partition, r.Offset, r.Key, r.Headers[0].Value, r.Value)
		})
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			fmt.Println("warning", err)
		}
	}
	return consumer.CommitUncommittedOffsets(context.Background())
}

func (f franz) members(group string) (int, error) {
	if f.protocol == "consumer" {
		groups, err := f.admin.DescribeConsumerGroups(context.Background(), group)
		if err != nil {
			return 0, err
		}
		return len(groups[group].Members), groups.Error()
	}
	groups, err := f.admin.DescribeGroups(context.Background(), group)
	if err != nil {
		return 0, err
	}
	return len(groups[group].Members), groups.Error()
}

func (f franz) committed(group, topic string, partitions int) ([]int64, error) {
	found, err := f.admin.FetchOffsets(context.Background(), group)
	if err != nil {
		return nil, err
	}
	var offsets []int64
	for partition := range int32(partitions) {
		offsets = append(offsets, found[topic][partition].At)
	}
	return offsets, found.Error()
}

func (f franz) deleteGroup(group string) error {
	_, err := f.admin.DeleteGroup(context.Background(), group)
	return err
}

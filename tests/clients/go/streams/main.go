// Command streams drives franz-go or sarama by the commands of ../../README.md.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

// client is what a library must do for the commands.
type client interface {
	create(topic string, partitions, replicas int, setting, value string) error
	describe(topic string) (partitions, replicas int, err error)
	setting(topic, name string) (string, error)
	deleteTopic(topic string) error
	// send queues a record, and reports it when the broker has answered.
	send(topic string, partition int32, number string)
	transact(id string) error
	// consume reports records until ctx ends, then commits and leaves the group.
	consume(ctx context.Context, member, topic, group string) error
	members(group string) (int, error)
	committed(group, topic string, partitions int) ([]int64, error)
	deleteGroup(group string) error
}

type driver struct {
	client client
	leave  map[string]func()
}

func main() {
	library, brokers, protocol, codec := os.Args[1], strings.Split(os.Args[2], ","), os.Args[3], os.Args[4]
	connect := newFranz
	if library == "sarama" {
		connect = newSarama
	}
	client, err := connect(brokers, protocol, codec)
	if err != nil {
		log.Fatal(err)
	}
	d := driver{client: client, leave: map[string]func(){}}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if answer, err := d.run(strings.Fields(lines.Text())); err != nil {
			fmt.Println("error", err)
		} else {
			fmt.Println("ok", answer)
		}
	}
}

func (d driver) run(words []string) (string, error) {
	name := words[1]
	number := func(position int) int {
		n, err := strconv.Atoi(words[position])
		if err != nil {
			log.Fatal(err)
		}
		return n
	}
	switch words[0] {
	case "create":
		return "", d.client.create(name, number(2), number(3), words[4], words[5])
	case "describe":
		partitions, replicas, err := d.client.describe(name)
		return fmt.Sprint(partitions, replicas), err
	case "setting":
		return d.client.setting(name, words[2])
	case "delete-topic":
		return "", d.client.deleteTopic(name)
	case "send":
		for n := number(3); n < number(3)+number(4); n++ {
			d.client.send(name, int32(n%number(2)), strconv.Itoa(n))
		}
		return "", nil
	case "transact":
		return "", d.client.transact(name)
	case "join":
		d.join(name, words[2], words[3])
		return "", nil
	case "leave":
		d.leave[name]()
		return "", nil
	case "group":
		members, err := d.client.members(name)
		return strconv.Itoa(members), err
	case "committed":
		offsets, err := d.client.committed(name, words[2], number(3))
		return strings.Trim(fmt.Sprint(offsets), "[]"), err
	case "delete-group":
		return "", d.client.deleteGroup(name)
	}
	return "", fmt.Errorf("unknown command %s", words[0])
}

func (d driver) join(member, topic, group string) {
	ctx, cancel := context.WithCancel(context.Background())
	left := make(chan struct{})
	go func() {
		defer close(left)
		if err := d.client.consume(ctx, member, topic, group); err != nil {
			fmt.Println("failed", err)
		}
	}()
	d.leave[member] = func() {
		cancel()
		<-left
	}
}

func valueOf(number string) []byte {
	return []byte(strings.Repeat(number, 40))
}

func reportRead(member string, partition int32, offset int64, key, header, value []byte) {
	fmt.Printf("read %s %d %d %s %s %s\n", member, partition, offset, key, header, value)
}

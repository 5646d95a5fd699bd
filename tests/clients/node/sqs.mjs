// Sends jobs with AWS's SDK, and works on them with sqs-consumer. ../README.md describes it.
import { createInterface } from "node:readline";
import { CreateQueueCommand, SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

/** @type {(event: string, ...fields: unknown[]) => void} */
const report = (event, ...fields) =>
  console.log([event, Date.now(), ...fields].join(" ").replaceAll("\n", " "));

const sqs = new SQSClient();
const { QueueUrl = "" } = await sqs.send(
  new CreateQueueCommand({ QueueName: process.argv[3], Attributes: { VisibilityTimeout: "5" } }),
);

const consumer = Consumer.create({
  queueUrl: QueueUrl,
  batchSize: 10,
  messageSystemAttributeNames: ["ApproximateReceiveCount"],
  terminateVisibilityTimeout: 1,
  async handleMessage(message) {
    const [job, action] = String(message.Body).split(" ");
    const attempt = Number(message.Attributes?.ApproximateReceiveCount);
    report("got", job, attempt, message.MessageId);
    if (action === "retry" && attempt === 1) throw new Error("a first try");
    report("done", job);
    return message;
  },
});
consumer.on("message_processed", ({ MessageId }) => report("deleted", MessageId));
consumer.on("error", (error) => report("warning", error));
consumer.start();

report("ready");
for await (const line of createInterface({ input: process.stdin })) {
  const [job, action] = line.split(" ");
  const DelaySeconds = Number(action === "delay");
  await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: line, DelaySeconds })).then(
    () => report("sent", job),
    (error) => report("unsent", job, error),
  );
}
consumer.stop({ abort: true });

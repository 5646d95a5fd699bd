import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import software.amazon.awssdk.core.exception.SdkException;
import software.amazon.awssdk.services.sqs.SqsClient;
import software.amazon.awssdk.services.sqs.model.Message;
import software.amazon.awssdk.services.sqs.model.MessageAttributeValue;
import software.amazon.awssdk.services.sqs.model.MessageSystemAttributeName;
import software.amazon.awssdk.services.sqs.model.QueueAttributeName;

/** Sends jobs and works on them with AWS's SDK, which checks every digest. ../../README.md describes it. */
public final class SqsJobs {
    private final SqsClient sqs = SqsClient.create();
    private final String url;

    private SqsJobs(String queue) {
        var attributes = Map.of(QueueAttributeName.VISIBILITY_TIMEOUT, "5");
        url = sqs.createQueue(request -> request.queueName(queue).attributes(attributes)).queueUrl();
    }

    public static void main(String[] arguments) throws IOException {
        var driver = new SqsJobs(arguments[1]);
        var worker = new Thread(driver::work);
        worker.setDaemon(true);
        worker.start();
        report("ready");
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            input.lines().map(line -> line.split(" ")).forEach(job -> driver.send(job[0], job[1]));
        }
    }

    private void send(String job, String action) {
        var attribute = MessageAttributeValue.builder().dataType("String.action").stringValue(action).build();
        try {
            sqs.sendMessage(request -> request.queueUrl(url)
                    .messageBody(job)
                    .messageAttributes(Map.of("action", attribute))
                    .delaySeconds(action.equals("delay") ? 1 : 0));
            report("sent", job);
        } catch (SdkException error) {
            report("unsent", job, error);
        }
    }

    private void work() {
        while (true) {
            try {
                sqs.receiveMessage(request -> request.queueUrl(url)
                                .maxNumberOfMessages(10)
                                .waitTimeSeconds(20)
                                .messageAttributeNames("All")
                                .messageSystemAttributeNames(MessageSystemAttributeName.ALL))
                        .messages()
                        .forEach(this::run);
            } catch (SdkException error) {
                report("warning", error);
                LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(200));
            }
        }
    }

    private void run(Message message) {
        String attempt = message.attributes().get(MessageSystemAttributeName.APPROXIMATE_RECEIVE_COUNT);
        String handle = message.receiptHandle();
        report("got", message.body(), attempt, message.messageId());
        if (message.messageAttributes().get("action").stringValue().equals("retry") && attempt.equals("1")) {
            sqs.changeMessageVisibility(request -> request.queueUrl(url).receiptHandle(handle).visibilityTimeout(1));
        } else {
            report("done", message.body());
            sqs.deleteMessage(request -> request.queueUrl(url).receiptHandle(handle));
            report("deleted", message.messageId());
        }
    }

    private static void report(String event, Object... fields) {
        StringJoiner line = new StringJoiner(" ").add(event).add(String.valueOf(System.currentTimeMillis()));
        for (Object field : fields) {
            line.add(String.valueOf(field).replace('\n', ' '));
        }
        System.out.println(line);
    }
}

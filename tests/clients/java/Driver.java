import java.io.BufferedOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;

/** The arguments and the report of a driver, as ../README.md describes them. */
final class Driver {
    private final Map<String, String> arguments = new HashMap<>();
    private final PrintStream out = new PrintStream(
            new BufferedOutputStream(new FileOutputStream(FileDescriptor.out)), false, StandardCharsets.UTF_8);

    Driver(String[] words) {
        for (String word : words) {
            String[] pair = word.split("=", 2);
            arguments.put(pair[0], pair[1]);
        }
    }

    String text(String name, String fallback) {
        return arguments.getOrDefault(name, fallback);
    }

    int number(String name, int fallback) {
        return Integer.parseInt(text(name, String.valueOf(fallback)));
    }

    Map<String, Object> clientSettings() {
        Map<String, Object> settings = new HashMap<>(arguments);
        settings.keySet().removeIf(name -> !name.contains("."));
        settings.put("bootstrap.servers", arguments.get("bootstrap"));
        return settings;
    }

    void report(String event, Object... fields) {
        StringJoiner line = new StringJoiner(" ").add(event).add(String.valueOf(System.currentTimeMillis()));
        for (Object field : fields) {
            line.add(String.valueOf(field).replace('\n', ' '));
        }
        out.println(line);
    }

    void flush() {
        out.flush();
    }
}

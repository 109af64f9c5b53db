import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.Arrays;
import java.util.concurrent.FutureTask;

/**
 * Relays each connection to a target: one way through a selector, and back through a thread that
 * blocks. usage: Relay.java PORT TARGET_ADDRESS TARGET_PORT
 */
public class Relay {
    record Route(SocketChannel from, SocketChannel to, ByteBuffer buffer) {
        Route(SocketChannel from, SocketChannel to) {
            this(from, to, ByteBuffer.allocateDirect(50_000));
        }

        /** Returns false at the end of the stream. */
        boolean step() throws IOException {
            if (from.read(buffer.clear()) < 0) {
                to.shutdownOutput();
                return false;
            }
            for (buffer.flip(); buffer.hasRemaining(); ) {
                if (to.write(buffer) == 0) {
                    awaitRoom();
                }
            }
            return true;
        }

        void awaitRoom() throws IOException {
            try (Selector selector = Selector.open()) {
                to.register(selector, SelectionKey.OP_WRITE);
                selector.select();
            }
        }
    }

    /** The runtime does this with dup2 over the descriptor, and a signal to the reader. */
    static void closeUnderAReader(InetSocketAddress target) throws Exception {
        SocketChannel channel = SocketChannel.open(target);
        FutureTask<String> read = new FutureTask<>(() -> {
            try {
                return "read " + channel.read(ByteBuffer.allocate(1));
            } catch (AsynchronousCloseException expected) {
                return "reader released";
            }
        });
        Thread reader = new Thread(read);
        reader.start();
        while (Arrays.stream(reader.getStackTrace()).noneMatch(
                frame -> frame.getMethodName().equals("read0"))) {
            Thread.sleep(10);
        }
        channel.close();
        System.out.println(read.get());
    }

    static void open(SocketChannel client, InetSocketAddress target, Selector selector)
            throws IOException {
        SocketChannel origin = SocketChannel.open(target);
        client.configureBlocking(false);
        client.register(selector, SelectionKey.OP_READ, new Route(client, origin));
        new Thread(() -> {
            try (client; origin) {
                for (Route back = new Route(origin, client); back.step(); ) {
                    continue;
                }
            } catch (IOException error) {
                error.printStackTrace();
                System.exit(1);
            }
        }).start();
    }

    public static void main(String[] arguments) throws Exception {
        var target = new InetSocketAddress(arguments[1], Integer.parseInt(arguments[2]));
        closeUnderAReader(target);

        Selector selector = Selector.open();
        ServerSocketChannel listener = ServerSocketChannel.open();
        listener.bind(new InetSocketAddress(Integer.parseInt(arguments[0])));
        listener.configureBlocking(false).register(selector, SelectionKey.OP_ACCEPT);
        System.out.println("listening");
        while (true) {
            selector.select();
            for (SelectionKey key : selector.selectedKeys()) {
                if (key.attachment() instanceof Route route) {
                    if (!route.step()) {
                        key.cancel();
                    }
                } else {
                    open(listener.accept(), target, selector);
                }
            }
            selector.selectedKeys().clear();
        }
    }
}

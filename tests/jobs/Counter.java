// A thread pool that keeps replacing parts of a heap, so that the collector runs throughout.
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

public class Counter {
    static final int THREADS = 3, BLOCKS = 256, BLOCK_LONGS = 4096;

    static class Shard implements Callable<Integer> {
        final long[][] blocks = new long[BLOCKS][];
        final Random random;

        Shard(int seed) {
            random = new Random(seed);
            Arrays.setAll(blocks, block -> random.longs(BLOCK_LONGS).toArray());
        }

        public Integer call() {
            for (int i = 0; i < 32; i++) {
                long[] source = blocks[random.nextInt(BLOCKS)];
                blocks[random.nextInt(BLOCKS)] = Arrays.stream(source).map(value -> value * 31 + 1).toArray();
            }
            return Arrays.deepHashCode(blocks);
        }
    }

    public static void main(String[] args) throws Exception {
        String token = Long.toHexString(new SecureRandom().nextLong());
        var pool = Executors.newFixedThreadPool(THREADS);
        var shards = new ArrayList<Shard>();
        for (int seed = 0; seed < THREADS; seed++) shards.add(new Shard(seed));

        System.out.println("token " + token);
        int digest = 0;
        for (int step = 0; step < 50; step++) {
            for (var result : pool.invokeAll(shards)) digest = digest * 31 + result.get();
            if (step % 10 == 5) System.gc();
            System.out.printf("step %d %08x%n", step, digest);
            Thread.sleep(100);
        }
        pool.shutdown();
        System.out.printf("digest %08x%n", digest);
        System.out.println("token " + token);
    }
}

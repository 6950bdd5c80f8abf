import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

class Threads {
    static void pause(long milliseconds) throws InterruptedException {
        Thread.sleep(milliseconds);
        new CountDownLatch(1).await(milliseconds, TimeUnit.MILLISECONDS);
    }

    public static void main(String[] args) throws InterruptedException {
        System.out.println("up");
        pause(300_000);
        pause(100);
        System.out.println("done");
    }
}

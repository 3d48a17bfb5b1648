package demo;

/** Launches one kernel through JNI: java demo.Solver KERNEL VALUE. */
public class Solver {
  static native String getSignalHandlers();

  static native int launchKernel(String kernel, int value);

  static int overflowStack(int depth) {
    return overflowStack(depth + 1) + 1;
  }

  public static void main(String[] arguments) {
    System.loadLibrary("solver");
    String before = getSignalHandlers();
    int error = launchKernel(arguments[0], Integer.parseInt(arguments[1]));
    System.out.println("error " + error);
    System.out.println(before.equals(getSignalHandlers()) ? "handlers untouched" : "handlers changed");
    try {
      overflowStack(0);
    } catch (StackOverflowError expected) {
      // The JVM detects this through SIGSEGV.
      System.out.println("overflow caught");
    }
  }
}

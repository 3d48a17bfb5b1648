"""PyTorch, configured for bitwise reproducible results."""

import os

import test_case
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.manual_seed(0)


def print_digest(label, *tensors):
    test_case.print_digest(label, torch.cat([t.detach().float().flatten() for t in tensors]).cpu().numpy())


def make_integers(*shape):
    """Sums of these are exact in any order."""
    return torch.randint(-2, 3, shape, device="cuda").float()


def train_model(label, model, batch):
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    print_digest(label, *model.parameters())


def train_transformer():
    train_model("transformer", nn.TransformerEncoderLayer(96, 3, 130, batch_first=True), make_integers(3, 37, 96))


def train_convolutions():
    layers = nn.Conv2d(3, 17, 3), nn.BatchNorm2d(17), nn.ReLU(), nn.Conv2d(17, 17, 5, 2, groups=17)
    train_model("convolutions", nn.Sequential(*layers), make_integers(5, 3, 31, 45))


def run_attention():
    # FlashAttention writes past a tensor unless the batch size times the heads and the length is a multiple of 8.
    for length in (1, 77, 257):
        query = make_integers(2, 4, length, 64).bfloat16().requires_grad_()
        result = F.scaled_dot_product_attention(query, query, query, is_causal=True)
        result.sum().backward()
        print_digest(f"attention over {length}", result, query.grad)


def run_odd_shapes():
    for rows, columns in ((1, 1), (3, 1021), (127, 33), (513, 7)):
        x = make_integers(rows, columns)
        products = x @ x.T, x.half().T @ x.half()
        print_digest(
            f"{rows} by {columns}", *products, x.softmax(1), x.sort(1).values, x[x > 0], x.sum(0), x[::2].T + 1
        )
    print_digest("fft", torch.fft.rfft(make_integers(3, 101)).abs())


def replay_graph():
    x, weight = make_integers(33, 33), make_integers(33, 33)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        (x @ weight).relu()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x @ weight).relu() + 1
    for _ in range(3):
        x.copy_(make_integers(33, 33))
        graph.replay()
        print_digest("graph", y)


def train_graphed_models():
    """Tensors of the graph's own pool are freed and reused between replays."""
    model = nn.Sequential(nn.Linear(33, 65), nn.Dropout(), nn.Linear(65, 3)).cuda()
    graphed_model = torch.cuda.make_graphed_callables(model, (make_integers(7, 33),))
    train_model("graphed callable", graphed_model, make_integers(7, 33))
    compiled_model = torch.compile(nn.Sequential(nn.Linear(33, 65), nn.ReLU(), nn.Linear(65, 3)), backend="cudagraphs")
    for _ in range(2):
        train_model("cudagraph trees", compiled_model, make_integers(7, 33))


def share_graph_pool():
    x, first, second = make_integers(1001), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        intermediate = x * 2
    with torch.cuda.graph(second, pool=first.pool()):
        result = intermediate + 1
    del intermediate
    for _ in range(3):
        x.copy_(make_integers(1001))
        first.replay()
        second.replay()
        print_digest("shared pool", result)


def run_cudnn_benchmark():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        print_digest("cudnn.benchmark", F.conv2d(make_integers(4, 8, 29, 29), make_integers(16, 8, 3, 3)).round() + 0.0)


def record_stream():
    side, total = torch.cuda.Stream(), torch.zeros(4096, device="cuda")
    for step in range(20):
        x = torch.full_like(total, step)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000)
            total += x
        x.record_stream(side)
        del x
        torch.full_like(total, -1000)
    side.synchronize()
    print_digest("record_stream", total)


def print_memory_statistics():
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    x = torch.empty(1 << 17, device="cuda")
    print("allocated", torch.cuda.memory_allocated() - before, torch.cuda.memory_reserved() >= x.nbytes)
    del x
    print("freed", torch.cuda.memory_allocated() - before, "peak", torch.cuda.max_memory_allocated() - before)
    print("has statistics", "active_bytes.all.current" in torch.cuda.memory_stats(), bool(torch.cuda.memory_summary()))


def use_expandable_segments():
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    tensors = [make_integers(1 << power) for power in (10, 20, 24, 25)]
    print_digest("expandable", *tensors)
    del tensors
    torch.cuda.empty_cache()
    print_digest("emptied", make_integers(1 << 22))


def run_profiler():
    x = make_integers(1000)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(25):
            x.add_(1)
        torch.cuda.synchronize()
    print("profiled kernels", sum("elementwise" in event.name for event in profile.events()))


def double_tensor(queue, done):
    queue.get().mul_(2)
    torch.cuda.synchronize()
    done.set()


# expect nothing
def case_torch_layers():
    torch.use_deterministic_algorithms(True)
    test_case.run_parts(train_transformer, train_convolutions, run_attention, run_odd_shapes)


# expect nothing
def case_torch_runtime():
    test_case.run_parts(
        print_memory_statistics, replay_graph, run_cudnn_benchmark, record_stream, run_profiler, use_expandable_segments
    )


# expect nothing
def case_torch_graph_pools():
    test_case.run_parts(share_graph_pool, train_graphed_models)


# expect nothing
def case_torch_compile():
    def compute_output(x, weight):
        return ((x @ weight).relu() * 2 + 1).sum(1)

    for mode in ("default", "reduce-overhead"):
        compiled = torch.compile(compute_output, mode=mode)
        for _ in range(4):
            print_digest(mode, compiled(make_integers(37, 65), make_integers(65, 19)))


# expect nothing
def case_torch_nccl():
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda", 0))
    x, gathered = make_integers(1001), make_integers(1001)
    dist.all_reduce(x)
    dist.all_gather_into_tensor(gathered, x)
    print_digest("nccl", x, gathered)
    dist.destroy_process_group()


# expect nothing
def case_torch_shared_tensor():
    processes = torch.multiprocessing.get_context("spawn")
    queue, done = processes.SimpleQueue(), processes.Event()
    child = processes.Process(target=double_tensor, args=(queue, done))
    child.start()
    x = make_integers(1001)
    queue.put(x)
    child.join()
    assert done.is_set()
    print_digest("shared", x)


if __name__ == "__main__":
    test_case.main()

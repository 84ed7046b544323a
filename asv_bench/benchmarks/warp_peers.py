"""The same work as NVIDIA Warp kernels on the CPU. Each function takes a contest's names and returns more.

Warp's arrays, its results and most of its launches are prepared before the timing.
"""

import numpy as np


def _warp():
    import warp as wp

    wp.config.log_level = wp.LOG_WARNING
    wp.init()
    wp.set_device("cpu")
    return wp


def _recorded(kernel, shape, inputs, outputs, cotangents=None):
    """A function that runs the kernel and, given its outputs' cotangents, its adjoint.

    `inputs` and `outputs` are arrays or tensors. The adjoint gives the gradients of the tensors that require one.
    """
    wp = _warp()
    trained = [getattr(x, "requires_grad", False) for x in inputs]
    inputs = [x.detach().numpy() if hasattr(x, "detach") else x for x in inputs]
    kernel = wp.kernel(kernel, module="unique", enable_backward=cotangents is not None)

    def wrapped(arrays, first=0):
        kinds = [argument.type for argument in kernel.adj.args[first:]]
        return [
            wp.array(x, dtype=kind.dtype, copy=False) if hasattr(kind, "ndim") and x is not None else x
            for x, kind in zip(arrays, kinds)
        ]

    launch = {"inputs": wrapped(inputs), "outputs": wrapped(outputs, len(inputs)), "record_cmd": True}
    forward = wp.launch(kernel, shape, **launch).launch
    if cotangents is None:
        return lambda: forward() or outputs
    slots = [np.zeros_like(x) if is_trained else None for x, is_trained in zip(inputs, trained)]
    gradients = [x for x in slots if x is not None]
    seeds = [np.empty_like(x) for x in outputs]  # Warp clears them as it goes
    adjoints = {"adj_inputs": wrapped(slots), "adj_outputs": wrapped(seeds, len(inputs))}
    backward = wp.launch(kernel, shape, **launch, **adjoints, adjoint=True).launch

    def both():
        forward()
        for gradient in gradients:
            gradient.fill(0)
        for seed, cotangent in zip(seeds, cotangents):
            seed[...] = cotangent
        backward()
        return gradients

    both.keep = adjoints
    return both


def matmul(names):
    wp, a = _warp(), names["a"]
    matrices = wp.array(dtype=wp.types.matrix(a.shape[1:], wp.dtype_from_numpy(a.dtype)))

    def product(a: matrices, b: matrices, out: matrices):
        n = wp.tid()
        out[n] = a[n] @ b[n]

    return {"warp": _recorded(product, len(a), [a, names["b"]], [names["out"]])}


def transform_points(names):
    wp, points = _warp(), names["points"]
    vectors = wp.array(dtype=wp.vec3)

    def transform(T: wp.mat44, points: vectors, out: vectors):
        n = wp.tid()
        out[n] = wp.transform_point(T, points[n])

    return {"warp": _recorded(transform, len(points), [wp.mat44(names["T"]), points], [np.empty_like(points)])}


def project(names):
    wp, points = _warp(), names["points"]

    def pinhole(K: wp.mat33, points: wp.array(dtype=wp.vec3), out: wp.array(dtype=wp.vec2)):
        n = wp.tid()
        seen = K @ points[n]
        out[n] = wp.vec2(seen[0], seen[1]) / seen[2]

    inputs = [wp.mat33(names["K"].numpy()), points]
    return {"warp": _recorded(pinhole, len(points), inputs, [np.empty((len(points), 2), np.float32)])}


def so3_exp(names):
    wp, x = _warp(), names["x"]

    def exp(x: wp.array(dtype=wp.vec3), out: wp.array(dtype=wp.mat33)):
        n = wp.tid()
        out[n] = wp.quat_to_matrix(wp.quat_from_axis_angle(wp.normalize(x[n]), wp.length(x[n])))

    return {"warp": _recorded(exp, len(x), [x], [np.empty((len(x), 3, 3), np.float32)])}


def so3_log(names):
    wp, x = _warp(), names["x"]

    def log(x: wp.array(dtype=wp.mat33), out: wp.array(dtype=wp.vec3)):
        n = wp.tid()
        q = wp.quat_from_matrix(x[n])
        axis = wp.vec3(q[0], q[1], q[2])
        out[n] = wp.normalize(axis) * (2.0 * wp.sign(q[3]) * wp.atan2(wp.length(axis), wp.abs(q[3])))

    return {"warp": _recorded(log, len(x), [x], [np.empty((len(x), 3), np.float32)])}


def decomposition(name):
    """Warp neither orders the values nor fixes their signs, so `rebuilt` compares the product of its factors."""

    def setup(names):
        wp, m = _warp(), names["m" if name == "eigh" else "a"]
        scalar = wp.dtype_from_numpy(m.dtype)
        matrices, vectors = wp.array(dtype=wp.types.matrix((3, 3), scalar)), wp.array(dtype=wp.types.vector(3, scalar))

        def eigh(m: matrices, values: vectors, V: matrices):
            n = wp.tid()
            q, d = wp.eig3(m[n])
            values[n] = d
            V[n] = q

        def svd(m: matrices, U: matrices, values: vectors, V: matrices):
            n = wp.tid()
            u, s, v = wp.svd3(m[n])
            U[n] = u
            values[n] = s
            V[n] = v

        def rebuilt(U, values, V):
            return U * values[:, None] @ V.swapaxes(1, 2)

        outputs = [np.empty_like(m)] * (name == "svd") + [np.empty_like(m[:, 0]), np.empty_like(m)]
        return {"warp": _recorded(svd if name == "svd" else eigh, len(m), [m], outputs), "rebuilt": rebuilt}

    return setup


def point_to_plane(names):
    """One thread sums into local variables, since a CPU gains nothing from atomic additions."""
    wp = _warp()
    vectors, Row, Sums = wp.array(dtype=wp.vec3d), wp.types.vector(7, wp.float64), wp.types.matrix((7, 7), wp.float64)

    def equations(
        T: wp.mat44d, src: vectors, dst: vectors, normals: vectors, nearest: wp.array(dtype=wp.int64),
        out: wp.array(dtype=Sums),
    ):  # fmt: skip
        sums, back = Sums(), wp.transpose(T)
        for n in range(src.shape[0]):
            normal = normals[nearest[n]]
            a = wp.transform_vector(back, normal)
            b = wp.cross(src[n], a)
            r = wp.dot(normal, wp.transform_point(T, src[n]) - dst[nearest[n]])
            row = Row(a[0], a[1], a[2], b[0], b[1], b[2], r)
            sums += wp.outer(row, row)
        out[0] = sums

    inputs = [wp.mat44d(names["T"]), *(names[x] for x in ("src", "dst", "normals", "nearest"))]
    launch = _recorded(equations, 1, inputs, [np.empty((1, 7, 7))])

    def run():
        sums = launch()[0][0]
        return sums[:6, :6], sums[:6, 6], sums[6, 6] / 2, len(names["src"])

    return {"warp": run}


def ransac(names):
    wp, samples = _warp(), names["samples"]
    vectors, three, limit = wp.array(dtype=wp.vec3d), wp.float64(3), wp.float64(0.05**2)

    def fit_and_count(src: vectors, dst: vectors, samples: wp.array2d(dtype=wp.int64), out: wp.array(dtype=wp.int32)):
        h = wp.tid()
        i, j, k = samples[h, 0], samples[h, 1], samples[h, 2]
        a, b = (src[i] + src[j] + src[k]) / three, (dst[i] + dst[j] + dst[k]) / three
        moments = wp.outer(dst[i] - b, src[i] - a) + wp.outer(dst[j] - b, src[j] - a) + wp.outer(dst[k] - b, src[k] - a)
        U, _values, V = wp.svd3(moments)  # both are rotations
        R = U @ wp.transpose(V)
        t = b - R @ a
        count = wp.int32(0)
        for n in range(src.shape[0]):
            count += wp.where(wp.length_sq(R @ src[n] + t - dst[n]) < limit, 1, 0)
        out[h] = count

    inputs = [names["src"], names["dst"], samples]
    return {"warp": _recorded(fit_and_count, len(samples), inputs, [np.empty(len(samples), np.int32)])}


def splat(names):
    wp = _warp()
    vectors, Mat23 = wp.array(dtype=wp.vec3), wp.types.matrix((2, 3), wp.float32)

    def gaussian(
        mean: vectors, q: wp.array(dtype=wp.vec4), scale: vectors, camera: wp.array(dtype=wp.mat33), t: vectors,
        pixel: wp.array(dtype=wp.vec2), conic: vectors, depth: wp.array(dtype=float),
    ):  # fmt: skip
        n = wp.tid()
        R, K, unit = camera[0], camera[1], wp.normalize(q[n])
        p = R @ mean[n] + t[0]
        u, v = K[0, 0] * p[0] / p[2], K[1, 1] * p[1] / p[2]
        J = Mat23(K[0, 0], 0.0, -u, 0.0, K[1, 1], -v) / p[2]
        M = J @ R @ wp.quat_to_matrix(wp.quat(unit[1], unit[2], unit[3], unit[0]))
        top, bottom = wp.cw_mul(M[0], scale[n]), wp.cw_mul(M[1], scale[n])
        a, b, c = wp.dot(top, top) + 0.3, wp.dot(top, bottom), wp.dot(bottom, bottom) + 0.3
        pixel[n] = wp.vec2(u + K[0, 2], v + K[1, 2])
        conic[n] = wp.vec3(c, -b, a) / (a * c - b * b)
        depth[n] = p[2]

    T, cotangents = names["T"].numpy(), [names[x].numpy() for x in ("g_pixel", "g_conic", "g_depth")]
    inputs = [names["mean"], names["q"], names["scale"], np.stack([T[:3, :3], names["K"]]), T[None, :3, 3].copy()]
    return {"warp": _recorded(gaussian, len(inputs[0]), inputs, list(map(np.empty_like, cotangents)), cotangents)}


def skin(parents, names):
    """A launch for each level of the skeleton, since an adjoint cannot follow a loop that rereads its own results."""
    wp = _warp()
    poses, clouds = wp.array2d(dtype=wp.transform), wp.array2d(dtype=wp.vec3)
    vectors, integers, Blend = wp.array(dtype=wp.vec3), wp.array(dtype=int), wp.types.matrix((3, 4), wp.float32)

    @wp.kernel(module="unique")
    def chain(
        level: integers, above: integers, rotvecs: clouds, offsets: vectors, joints: vectors, posed: poses,
        from_rest: wp.array2d(dtype=Blend),
    ):  # fmt: skip
        body, k = wp.tid()
        j = level[k]
        w = rotvecs[body, j]
        T = wp.transform(offsets[j], wp.quat_from_axis_angle(wp.normalize(w), wp.length(w)))
        if above[j] >= 0:
            T = posed[body, above[j]] * T
        posed[body, j] = T
        R = wp.transpose(wp.quat_to_matrix(wp.transform_get_rotation(T)))
        from_rest[body, j] = wp.matrix_from_cols(R[0], R[1], R[2], wp.transform_point(T, -joints[j]))

    @wp.kernel(module="unique")
    def blend(
        T: wp.array2d(dtype=Blend), vertices: clouds, ids: wp.array(dtype=wp.vec4i), weights: wp.array(dtype=wp.vec4),
        out: clouds,
    ):  # fmt: skip
        body, n = wp.tid()
        i, w, v = ids[n], weights[n], vertices[body, n]
        M = T[body, i[0]] * w[0] + T[body, i[1]] * w[1] + T[body, i[2]] * w[2] + T[body, i[3]] * w[3]
        out[body, n] = M @ wp.vec4(v[0], v[1], v[2], 1.0)

    def array(name, dtype=wp.vec3, **options):
        return wp.array(names[name].detach().numpy(), dtype=dtype, **options)

    depths = []
    for parent in parents:
        depths.append(depths[parent] + 1 if parent >= 0 else 0)
    levels = [wp.array(np.flatnonzero(np.equal(depths, depth)), dtype=int) for depth in range(max(depths) + 1)]
    rotvecs, vertices, g = array("rotvecs", requires_grad=True), array("vertices", requires_grad=True), array("g")
    posed, from_rest = (wp.zeros(rotvecs.shape, dtype=x, requires_grad=True) for x in (wp.transform, Blend))
    skeleton = [wp.array(parents, dtype=int), rotvecs, array("offsets"), array("joints"), posed, from_rest]
    ids = wp.array(names["ids"].numpy().T.astype(np.int32), dtype=wp.vec4i)
    weights, out = array("weights", wp.vec4), wp.zeros_like(vertices)

    def run():
        with wp.Tape() as tape:
            for level in levels:
                wp.launch(chain, (len(rotvecs), len(level)), [level, *skeleton])
            wp.launch(blend, vertices.shape, [from_rest, vertices, ids, weights, out])
        for x in (rotvecs, vertices, posed, from_rest):
            x.grad.zero_()
        tape.backward(grads={out: g})
        return rotvecs.grad.numpy(), vertices.grad.numpy()

    return {"warp": run}


def aligned_loss(names):
    wp = _warp()
    poses, vectors = wp.array(dtype=wp.mat44), wp.array(dtype=wp.vec3)

    @wp.func
    def local(T: wp.mat44, p: wp.vec3):
        return wp.transform_vector(wp.transpose(T), p - wp.vec3(T[0, 3], T[1, 3], T[2, 3]))

    def loss(frames: poses, points: vectors, true_frames: poses, true_points: vectors, out: wp.array(dtype=float)):
        i, j = wp.tid()
        miss = local(frames[i], points[j]) - local(true_frames[i], true_points[j])
        wp.atomic_add(out, 0, wp.min(wp.sqrt(wp.length_sq(miss) + 1e-4), 10.0))

    steps = [
        _recorded(loss, (len(x[0]),) * 2, x, [np.zeros(1, np.float32)], [len(x[0]) ** -2]) for x in names["proteins"]
    ]
    return {"warp": lambda: [step() for step in steps]}

// A program over a build with an estimator, whose class is ESTIMATOR. For each measurement that it
// reads, it prints the status, the state, the parameters, the covariance and the input.
#include <Eigen/Core>
#include <cstdio>
#include <vector>

#include HEADER

using Status = ESTIMATOR::Status;
using Seen = ESTIMATOR::EstimateStatus;
constexpr int nx = ESTIMATOR::nx, ny = ESTIMATOR::ny, ne = ESTIMATOR::ne;

static ESTIMATOR estimator;

template <class S, class... Calls> static bool all(S wanted, Calls... statuses) {
    return ((statuses == wanted) && ...);
}

template <class V> static bool read(V &values) {
    bool done = true;
    for (double &value : values) {
        done &= std::scanf("%lf", &value) == 1;
    }
    return done;
}

template <class V> static void show(const V &values) {
    for (const double value : values) {
        std::printf(" %.17g", value);
    }
}

static bool refuses_wrong_sizes() {
    std::vector<double> wrong(50);
    std::vector<std::vector<double>> ragged(ne, std::vector<double>(ne));
    ragged.back().pop_back();
    const auto P = Eigen::MatrixXd::Identity(ne, ne);
    return all(Seen::bad_argument, estimator.observe(wrong), estimator.get_estimate(wrong),
               estimator.get_estimated_parameters(wrong), estimator.get_covariance(ragged)) &&
#ifndef ALONE
           all(Status::bad_argument, estimator.step(wrong),
               estimator.step(wrong, ESTIMATOR::Input{})) &&
#endif
           all(Status::bad_argument, estimator.set_estimate(wrong, P),
               estimator.set_estimate(Eigen::VectorXd::Ones(nx), ragged),
               estimator.set_noise(ragged, P));
}

int main() {
    ESTIMATOR::State x;
    if (!read(x) || !all(Status::ok, estimator.set_estimate(x, Eigen::MatrixXd::Identity(ne, ne)),
                         estimator.set_noise(Eigen::MatrixXd::Identity(ny, ny) / 1024,
                                             Eigen::MatrixXd::Identity(ne, ne) / 4096))) {
        return __LINE__;
    }
    for (ESTIMATOR::Measurement y; read(y);) {
        std::array<double, ESTIMATOR::estimated> parameters;
        ESTIMATOR::Covariance rows;
        Eigen::Matrix<double, ne, ne> P;
        ESTIMATOR::Input u;
        const Seen seen = estimator.observe(y);
        if (!refuses_wrong_sizes() ||
            !all(seen, estimator.get_estimate(x), estimator.get_estimated_parameters(parameters),
                 estimator.get_covariance(rows), estimator.get_covariance(P)) ||
            rows[0][1] != P(0, 1)) {
            return __LINE__;
        }
#ifdef ALONE
        u.fill(0.5);
        const Status status = estimator.set_applied_input(u);
#else
        const Status status = estimator.step(u);
#endif
        std::printf("%s", ESTIMATOR::name(seen));
        show(x), show(parameters), show(P.reshaped()), show(u);
        std::puts("");
        if (status != Status::ok) {
            return __LINE__;
        }
    }
}
